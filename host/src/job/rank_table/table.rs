//! [`RankTable`], and the choice of a reader by the table's version.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use aicpu_runtime::{Error, Result, require};

use super::node::{Faults, Node};
use super::numbering::Place;
use super::{json, rank_list, server_list};

const MAX_BYTES: u64 = 256 << 20;

/// A rank table of version 1.0, 1.2 or 2.0 that has no faults.
///
/// Two tables are equal if they put every rank on the same device and server. The network addresses
/// in a table are checked, but not kept.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct RankTable {
    places: Vec<Place>,
}

impl RankTable {
    /// Reads a file and [parses](Self::parse) it. A file that cannot be read gives
    /// [`Error::Invalid`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let unreadable = |error| Error::Invalid(format!("cannot read {}: {error}", path.display()));
        let file = File::open(path).map_err(unreadable)?;
        require_within_limit(file.metadata().map_err(unreadable)?.len())?;
        // A pipe or a device reports no length, so the read needs the limit too.
        let mut bytes = Vec::new();
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::parse(&bytes)
    }

    /// Parses UTF-8, or UTF-16 with a byte-order mark.
    ///
    /// Fails with [`Error::RankTable`], which lists every fault, or with [`Error::Invalid`] past
    /// 256 MiB or 2<sup>24</sup> JSON values.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        require_within_limit(bytes.len() as u64)?;
        let text = json::decode(bytes)?;
        let json = json::parse(&text)?;
        let faults = Faults::default();
        let places = Node::root(&json, &faults).object().and_then(|top| places(&top));
        let faults = faults.into_list();
        match places {
            Some(places) if faults.is_empty() => Ok(Self::with_servers_renumbered(places)),
            _ => Err(Error::rank_table(faults)),
        }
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

    fn with_servers_renumbered(mut places: Vec<Place>) -> Self {
        let mut numbers = HashMap::new();
        for place in &mut places {
            let next = numbers.len() as u32;
            place.server = *numbers.entry(place.server).or_insert(next);
        }
        Self { places }
    }
}

fn require_within_limit(bytes: u64) -> Result {
    require!(bytes <= MAX_BYTES, "the rank table is over the limit of {} MiB", MAX_BYTES >> 20);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1_0,
    V1_2,
    V2_0,
}

/// Checks the whole table, and returns each rank's place.
fn places(top: &Node) -> Option<Vec<Place>> {
    let version = version(top)?;
    let status =
        if version == Version::V2_0 { top.optional("status") } else { top.required("status") };
    if let Some(status) = status {
        status.one_of(&["completed"]);
    }
    match version {
        Version::V2_0 => rank_list::places(top),
        _ => server_list::places(top, version == Version::V1_2),
    }
}

/// Reads the table's version. If that field is faulty, the lists that the table has tell its
/// version, so that the rest can still be checked.
fn version(top: &Node) -> Option<Version> {
    let shape = [
        ("rank_list", Version::V2_0),
        ("super_pod_list", Version::V1_2),
        ("server_list", Version::V1_0),
    ];
    let shape = shape.into_iter().find(|(key, _)| top.has(key)).map(|(_, version)| version);
    let Some(node) = top.required("version") else { return shape };
    let Some(text) = node.text() else { return shape };
    let (stated, list) = match text {
        // Tools that rewrite JSON turn the number 1.0 into 1.
        "1.0" | "1" => (Version::V1_0, "server_list"),
        "1.2" => (Version::V1_2, "server_list"),
        "2.0" | "2" => (Version::V2_0, "rank_list"),
        "1.1" => {
            node.fault("version 1.1, for mixed clusters, is not supported");
            return None;
        }
        _ => {
            node.expected("1.0, 1.2 or 2.0");
            return shape;
        }
    };
    if !top.has(list) && shape.is_some_and(|v| (v == Version::V2_0) != (stated == Version::V2_0)) {
        let other = "this table has another version's list";
        node.fault(format!("version {text} has a {list}, but {other}"));
        return shape;
    }
    Some(stated)
}
