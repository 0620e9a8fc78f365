//! The servers of a machine, the ids of their devices, and the figures that a topology file sets.

use std::ops::Range;
use std::str::FromStr;

use aicpu_runtime::calls::PhysicalId;
use aicpu_runtime::{Error, Figures, Result, Soc};
use aicpu_shared::LinkType;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The version of the file format.
const VERSION: u64 = 1;
pub const MAX_DEVICES: u32 = 1024;
pub const MAX_FIGURE: f64 = 1e6;
// Each kind of id has a range of its own, so that a program which mixes two up fails.
const FIRST_PHYSICAL_ID: u32 = PhysicalId::FIRST_VIRTUAL;
const FIRST_LOCAL_ID: u32 = 4000;
const FIRST_POD_ID: u32 = 0x40_0000;

/// The servers of a cluster. It parses from text such as `2x8`, which is two servers of eight
/// devices, or `8+4`, which is two uneven ones.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    /// Each server's first device, followed by the total number of devices.
    starts: Vec<usize>,
    /// Each device's server.
    servers: Vec<u16>,
    figures: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[allow(dead_code, reason = "checked before the rest is read")]
    version: u64,
    servers: Vec<u32>,
    #[serde(default)]
    figures: Map<String, Value>,
}

impl Topology {
    /// Creates a topology from the number of devices on each server.
    pub fn new(servers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut starts = vec![0];
        for devices in servers {
            let end = starts[starts.len() - 1] + devices as usize;
            if devices == 0 || end > MAX_DEVICES as usize {
                starts.truncate(1);
                break;
            }
            starts.push(end);
        }
        if starts.len() == 1 {
            return Err(Error::Invalid(format!(
                "a virtual NPU has 1 to {MAX_DEVICES} devices, and each server at least one"
            )));
        }
        let on_server = |(server, ends): (u16, &[usize])| vec![server; ends[1] - ends[0]];
        let servers = (0..).zip(starts.windows(2)).flat_map(on_server).collect();
        Ok(Self { starts, servers, figures: Map::new() })
    }

    /// Reads `{"version": 1, "servers": [8, 4], "figures": {"network_gbps": 50}}`, in which any
    /// field of [`Figures`] may be set.
    pub fn from_json(text: &str) -> Result<Self> {
        let invalid = |error: serde_json::Error| Error::Invalid(error.to_string());
        let version = &serde_json::from_str::<Value>(text).map_err(invalid)?["version"];
        if *version != VERSION {
            return Err(Error::Invalid(format!("the version is {version}, and must be {VERSION}")));
        }
        let File { servers, figures, .. } = serde_json::from_str(text).map_err(invalid)?;
        let topology = Self { figures, ..Self::new(servers)? };
        let figures = topology.figures(Figures::new(Soc::A3, LinkType::Hccs)).map_err(invalid)?;
        check_figures(&figures).map_err(Error::Invalid).map(|()| topology)
    }

    /// Returns the total number of devices.
    pub fn devices(&self) -> u32 {
        self.starts[self.servers()] as u32
    }

    /// Returns `defaults` with the figures that the file has set.
    pub(crate) fn figures(&self, defaults: Figures) -> serde_json::Result<Figures> {
        let mut figures: Map<String, Value> =
            serde_json::from_value(serde_json::to_value(defaults)?)?;
        figures.extend(self.figures.clone());
        serde_json::from_value(figures.into())
    }

    #[inline]
    pub(crate) fn servers(&self) -> usize {
        self.starts.len() - 1
    }

    /// A device that does not exist counts as being on the server after the last.
    #[inline]
    pub(crate) fn server_of(&self, device: usize) -> usize {
        self.servers.get(device).map_or(self.servers(), |&server| server.into())
    }

    #[inline]
    pub(crate) fn same_server(&self, a: usize, b: usize) -> bool {
        self.server_of(a) == self.server_of(b)
    }

    pub(crate) fn devices_of(&self, server: usize) -> Range<usize> {
        self.starts[server]..self.starts[server + 1]
    }

    pub(crate) fn index_on_server(&self, device: usize) -> u32 {
        (device - self.starts[self.server_of(device)]) as u32
    }

    /// Returns the id by which the host knows a device. These ids repeat on every server.
    pub(crate) fn physical_id(&self, device: usize) -> PhysicalId {
        PhysicalId(FIRST_PHYSICAL_ID + self.index_on_server(device))
    }

    /// Returns the id by which a device's own driver knows it.
    pub(crate) fn local_id(&self, device: usize) -> u32 {
        FIRST_LOCAL_ID + self.index_on_server(device)
    }

    /// Returns a device's id in the super-pod, which is unique across servers.
    pub(crate) fn pod_id(&self, device: usize) -> u32 {
        FIRST_POD_ID + device as u32
    }

    /// Finds the device with this physical id on the same server as `caller`.
    pub(crate) fn neighbour(&self, caller: usize, PhysicalId(id): PhysicalId) -> Option<usize> {
        self.devices_of(self.server_of(caller)).nth(id.checked_sub(FIRST_PHYSICAL_ID)? as usize)
    }

    /// Finds the device with this super-pod id, if it is not on the same server as `caller`.
    pub(crate) fn remote_device(&self, caller: usize, pod_id: u32) -> Option<usize> {
        let device = pod_id.checked_sub(FIRST_POD_ID).filter(|&device| device < self.devices())?;
        Some(device as usize).filter(|&device| !self.same_server(device, caller))
    }
}

/// Checks that the figures are within bounds in which no time overflows and every task takes time.
pub fn check_figures(figures: &Figures) -> std::result::Result<(), String> {
    for (name, value) in serde_json::json!(figures).as_object().into_iter().flatten() {
        let least = if name == "issue_us" { 0.0 } else { 0.001 };
        if !value.as_f64().is_some_and(|value| (least..=MAX_FIGURE).contains(&value)) {
            return Err(format!(
                "the figure {name} is {value}, and must be from {least} to {MAX_FIGURE}"
            ));
        }
    }
    Ok(())
}

impl FromStr for Topology {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |text: &str| text.trim().parse::<u32>().ok();
        let servers = |term: &str| match term.split_once(['x', 'X']) {
            Some((servers, devices)) => {
                Some(std::iter::repeat_n(number(devices)?, number(servers)? as usize))
            }
            None => Some(std::iter::repeat_n(number(term)?, 1)),
        };
        let terms: Option<Vec<_>> = text.split('+').map(servers).collect();
        let terms = terms.ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not a topology such as 2x8 or 8+4"))
        })?;
        Self::new(terms.into_iter().flatten())
    }
}
