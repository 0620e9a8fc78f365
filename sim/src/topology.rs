//! How many devices each server has, and the figures that a file may set.

use std::ops::Range;
use std::str::FromStr;

use aicpu_runtime::{Error, Figures, Result, Soc};
use aicpu_shared::LinkType;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Config;

/// The version of the file format.
const VERSION: u64 = 1;

/// The servers of a cluster. As text it is `2x8`, two servers of eight devices, or `8+4`.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    /// Each server's first device, and last the number of all.
    starts: Vec<usize>,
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
    /// Servers with so many devices each.
    pub fn new(servers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut starts = vec![0];
        for devices in servers {
            let end = starts[starts.len() - 1] + devices as usize;
            if devices == 0 || end > Config::MAX_DEVICES as usize {
                starts.truncate(1);
                break;
            }
            starts.push(end);
        }
        if starts.len() == 1 {
            let limit = Config::MAX_DEVICES;
            return Err(Error::Invalid(format!(
                "a virtual NPU has 1 to {limit} devices, and each server at least one"
            )));
        }
        Ok(Self { starts, figures: Map::new() })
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

    /// How many devices it has in all.
    pub fn devices(&self) -> u32 {
        self.starts[self.servers()] as u32
    }

    pub(crate) fn figures(&self, defaults: Figures) -> serde_json::Result<Figures> {
        let mut figures: Map<String, Value> =
            serde_json::from_value(serde_json::to_value(defaults)?)?;
        figures.extend(self.figures.clone());
        serde_json::from_value(figures.into())
    }

    pub(crate) fn servers(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn server_of(&self, device: usize) -> usize {
        self.starts.partition_point(|&start| start <= device) - 1
    }

    pub(crate) fn devices_of(&self, server: usize) -> Option<Range<usize>> {
        Some(*self.starts.get(server)?..*self.starts.get(server + 1)?)
    }

    /// A device's number inside its server.
    pub(crate) fn place_of(&self, device: usize) -> usize {
        device - self.starts[self.server_of(device)]
    }
}

/// Within these bounds no time overflows, and every task takes some.
pub(crate) fn check_figures(figures: &Figures) -> std::result::Result<(), String> {
    for (name, value) in serde_json::json!(figures).as_object().into_iter().flatten() {
        let least = if name == "issue_us" { 0.0 } else { 0.001 };
        if !value.as_f64().is_some_and(|value| (least..=1e6).contains(&value)) {
            return Err(format!(
                "the figure {name} is {value}, and must be from {least} to 1000000"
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
