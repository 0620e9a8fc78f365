//! The flags that say what to run on.

use std::sync::Arc;

use aicpu::runtime::Runtime;
use aicpu::sim::{Config, Link, VirtualNpu};
use aicpu::{Cann, Options, Soc, Timeout};
use clap::ValueEnum;

use crate::outcome::Failure;
use crate::values;

#[derive(clap::Args)]
pub struct Machine {
    /// The virtual NPU, or real devices through CANN
    #[arg(long, value_enum, ignore_case = true, default_value_t = Backend::Sim)]
    backend: Backend,
    #[command(flatten)]
    chips: Chips,
    /// Each rank's staging buffer [default: twice HCCL_BUFFSIZE, or 400M]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,
    /// The limit on notify waits [default: HCCL_EXEC_TIMEOUT, or 1836]
    #[arg(long, value_name = "SECONDS|never", value_parser = values::timeout)]
    timeout: Option<Timeout>,
}

/// What the virtual NPU is.
#[derive(clap::Args)]
pub struct Chips {
    /// The virtual NPU's chip: a2, a3 or a5 [default: a3]
    #[arg(long, value_parser = values::soc)]
    soc: Option<Soc>,
    /// The virtual NPU's links [default: hccs, or pcie on a5]
    #[arg(long, value_enum, ignore_case = true)]
    link: Option<LinkName>,
}

impl Chips {
    pub fn config(&self, devices: u32) -> Config {
        let config = Config::new(self.soc.unwrap_or(Soc::A3), devices);
        match self.link {
            Some(LinkName::Hccs) => config.link(Link::Hccs),
            Some(LinkName::Pcie) => config.link(Link::Pcie),
            None => config,
        }
    }

    fn flag_in_use(&self) -> Option<&'static str> {
        self.soc.map(|_| "--soc").or(self.link.map(|_| "--link"))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    Sim,
    Cann,
}

#[derive(Clone, Copy, ValueEnum)]
enum LinkName {
    Hccs,
    Pcie,
}

impl Machine {
    pub fn options(&self) -> Result<Options, Failure> {
        let options = self.buffer.into_iter().fold(Options::from_env()?, Options::staging_bytes);
        Ok(self.timeout.into_iter().fold(options, Options::timeout))
    }

    /// `needs_sim` names a flag in use that only the virtual NPU can serve.
    pub fn start(
        &self,
        devices: u32,
        needs_sim: Option<&str>,
        adjust: impl FnOnce(Config) -> Config,
    ) -> Result<(Arc<dyn Runtime>, Option<VirtualNpu>), Failure> {
        if self.backend == Backend::Cann {
            return match needs_sim.or(self.chips.flag_in_use()) {
                Some(flag) => Err(Failure::refused(format!(
                    "{flag} is for the virtual NPU, not for --backend cann"
                ))),
                None => Ok((Cann::load()?, None)),
            };
        }
        let npu = VirtualNpu::new(adjust(self.chips.config(devices)))?;
        Ok((npu.runtime(), Some(npu)))
    }
}
