//! [`RankTable`], which is read by the reader for its version.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::Read;
use std::path::Path;

use aicpu_runtime::{Error, Result, Soc, require, tolerate};

use super::node::{Faults, Node};
use super::numbering::Place;
use super::version::{self, Version};
use super::{json, rank_list, server_list};

const MAX_BYTES: u64 = 256 << 20;

/// A rank table of version 1.0, 1.2 or 2.0 that has no faults.
///
/// Two tables are equal if they put every rank on the same device and server. The network addresses
/// in a table are checked, but not kept.
#[derive(Clone, Debug, Eq)]
pub struct RankTable {
    places: Vec<Place>,
    version: Version,
}

impl PartialEq for RankTable {
    fn eq(&self, other: &Self) -> bool {
        self.places == other.places
    }
}

impl Hash for RankTable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.places.hash(state);
    }
}

impl RankTable {
    /// Reads a file and [parses](Self::parse) it. A file that cannot be read gives
    /// [`Error::Invalid`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_for(path.as_ref(), None)
    }

    /// As [`read`](Self::read), but a version that does not suit `soc` is a fault too.
    #[doc(hidden)]
    pub fn read_for(path: &Path, soc: Option<Soc>) -> Result<Self> {
        let unreadable = |error| Error::Invalid(format!("cannot read {}: {error}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        require_within_limit(file.metadata().map_err(unreadable)?.len())?;
        // A pipe or a device reports no length, so the read needs the limit too.
        let mut bytes = Vec::new();
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::parse_for(&bytes, soc)
    }

    /// Parses UTF-8, or UTF-16 with a byte-order mark.
    ///
    /// Fails with [`Error::RankTable`], which lists every fault, or with [`Error::Invalid`] past
    /// 256 MiB or 2<sup>24</sup> JSON values.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::parse_for(bytes, None)
    }

    fn parse_for(bytes: &[u8], soc: Option<Soc>) -> Result<Self> {
        require_within_limit(bytes.len() as u64)?;
        let text = json::decode(bytes)?;
        let json = json::parse(&text)?;
        let faults = Faults::default();
        let table = Node::root(&json, &faults).object().and_then(|top| Self::check(&top, soc));
        let faults = faults.into_list();
        table.filter(|_| faults.is_empty()).ok_or_else(|| Error::rank_table(faults))
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> u32 {
        self.places.len() as u32
    }

    /// The physical id of a rank's device in its server.
    pub fn device_id(&self, rank: u32) -> Option<u32> {
        Some(self.places.get(rank as usize)?.device_id)
    }

    /// A rank's server, which in version 2.0 is its instance of layer 0. Servers are numbered
    /// from 0 in the order of their lowest ranks.
    pub fn server(&self, rank: u32) -> Option<u32> {
        Some(self.places.get(rank as usize)?.server)
    }

    /// Reports a version that HCCL does not read on `soc`. We read every version on every chip.
    pub(crate) fn tolerate_chip(&self, soc: Soc) -> Result {
        let mismatch = self.version.mismatch(soc);
        mismatch.map_or(Ok(()), |mismatch| tolerate(format!("the rank table {mismatch}")))
    }

    /// Checks the whole table.
    fn check(top: &Node, soc: Option<Soc>) -> Option<Self> {
        let version = version::read(top, soc)?;
        let status =
            if version == Version::V2_0 { top.optional("status") } else { top.required("status") };
        if let Some(status) = status {
            status.one_of(&["completed"]);
        }
        let mut places = match version {
            Version::V2_0 => rank_list::places(top),
            _ => server_list::places(top, version == Version::V1_2),
        }?;
        let mut numbers = HashMap::new();
        for place in &mut places {
            let next = numbers.len() as u32;
            place.server = *numbers.entry(place.server).or_insert(next);
        }
        Some(Self { places, version })
    }
}

fn require_within_limit(bytes: u64) -> Result {
    require!(bytes <= MAX_BYTES, "the rank table is over the limit of {} MiB", MAX_BYTES >> 20);
    Ok(())
}
