//! The description of the virtual NPU that the libraries start.

use std::path::PathBuf;

use aicpu_host::runtime::Runtime;
use aicpu_host::{LinkType, Soc};
use aicpu_sim::{Config, Preset, VirtualNpu};
use serde::Deserialize;

use super::audit;

/// The JSON object in `AICPU_SIM`, such as `{"soc": "a5", "devices": 2}`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The chip: `a2`, `a3` (the default) or `a5`.
    soc: Option<SocName>,
    /// The number of devices, 8 by default.
    devices: Option<u32>,
    /// The link between devices: `hccs`, `pcie`, `ub` or `roce`. The default is the chip's usual
    /// mapped link.
    link: Option<LinkName>,
    /// The servers and their devices, such as `2x8`. It overrides `devices`.
    topology: Option<String>,
    /// The model's figures: `physical` (the default) or `contest`.
    #[serde(default)]
    preset: Preset,
    queue_depth: Option<u32>,
    /// Enables the checker. `aclFinalize` then prints its findings, and fails if there are any.
    #[serde(default)]
    check: bool,
    /// A file to which `aclFinalize` writes the findings and the resources still in use, as JSON.
    report: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SocName {
    A2,
    A3,
    A5,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum LinkName {
    Hccs,
    Pcie,
    Ub,
    Roce,
}

impl Spec {
    /// Starts the virtual NPU, and returns its runtime.
    pub fn start(self) -> aicpu_host::Result<Runtime> {
        let npu = VirtualNpu::new(self.config()?.check(self.check))?;
        audit::begin(npu.clone(), self.report);
        Ok(npu.runtime())
    }

    pub fn config(&self) -> aicpu_host::Result<Config> {
        let soc = match self.soc {
            Some(SocName::A2) => Soc::A2,
            Some(SocName::A3) | None => Soc::A3,
            Some(SocName::A5) => Soc::A5,
        };
        let config = match &self.topology {
            Some(topology) => Config::cluster(soc, &topology.parse()?),
            None => Config::new(soc, self.devices.unwrap_or(8)),
        };
        let config =
            self.queue_depth.into_iter().fold(config.preset(self.preset), Config::queue_depth);
        Ok(match self.link {
            Some(LinkName::Hccs) => config.link(LinkType::Hccs),
            Some(LinkName::Pcie) => config.link(LinkType::Pcie),
            Some(LinkName::Ub) => config.link(LinkType::Ub),
            Some(LinkName::Roce) => config.link(LinkType::Roce),
            None => config,
        })
    }
}
