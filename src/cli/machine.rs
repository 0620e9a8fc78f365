//! The flags that say what to run on.

use std::io::Read;
use std::path::{Path, PathBuf};

use aicpu::runtime::{Runtime, code};
use aicpu::sim::{Config, Topology, VirtualNpu};
use aicpu::{Error, LinkType, Options, Soc, Timeout};
use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::outcome::Failure;
use crate::values;

#[derive(clap::Args)]
pub struct Machine {
    /// The virtual NPU, or real devices through CANN
    #[arg(long, value_enum, ignore_case = true, default_value_t = Backend::Sim)]
    backend: Backend,
    #[command(flatten)]
    pub chips: Chips,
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
    /// The links inside a server; ub is for simulation only [default: hccs; on a5 pcie, or ub with
    /// a topology]
    #[arg(long, value_enum, ignore_case = true)]
    link: Option<LinkName>,
    /// S servers of D devices as SxD, uneven ones as 8+4, or a JSON file with servers and link
    /// figures [default: as many full servers as are needed]
    #[arg(long, value_name = "SxD|FILE", value_parser = topology)]
    topology: Option<GivenTopology>,
}

#[derive(Clone)]
struct GivenTopology {
    topology: Topology,
    file: Option<PathBuf>,
}

const MAX_TOPOLOGY_BYTES: u64 = 1 << 20;

fn topology(text: &str) -> Result<GivenTopology, String> {
    let read = || -> anyhow::Result<_> {
        if text.chars().all(|c| c.is_ascii_digit() || "xX+ ".contains(c)) {
            return Ok(GivenTopology { topology: text.parse()?, file: None });
        }
        let mut bytes = Vec::new();
        let file =
            std::fs::File::open(text).context("it is no shape such as 2x8 or 8+4, nor a file")?;
        file.take(MAX_TOPOLOGY_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_TOPOLOGY_BYTES, "the file is over the limit of 1 MiB");
        let topology = Topology::from_json(&encoding_rs::UTF_8.decode(&bytes).0)?;
        Ok(GivenTopology { topology, file: Some(text.into()) })
    };
    read().map_err(|error| format!("{error:#}"))
}

impl Chips {
    /// How many devices to use: those `asked` for by `flag`, or the topology's, or the `usual` number.
    pub fn devices(&self, flag: &str, asked: Option<u32>, usual: u32) -> anyhow::Result<u32> {
        let Some(all) = self.topology.as_ref().map(|given| given.topology.devices()) else {
            return Ok(asked.unwrap_or(usual));
        };
        let devices = asked.unwrap_or(all);
        ensure!(devices <= all, "{flag} is {devices}, but the topology has {all} devices");
        Ok(devices)
    }

    /// Without a topology, devices that do not fit one server `spread` over several.
    pub fn config(&self, devices: u32, spread: bool) -> Config {
        let soc = self.soc.unwrap_or(Soc::A3);
        let size = soc.server_devices();
        let full_servers =
            || Topology::new(std::iter::repeat_n(size, devices.div_ceil(size) as usize)).ok();
        let given = self.topology.as_ref().map(|given| given.topology.clone());
        let config = match given.or_else(|| full_servers().filter(|_| spread && devices > size)) {
            Some(topology) => Config::cluster(soc, &topology),
            None => Config::new(soc, devices),
        };
        match self.link {
            Some(LinkName::Hccs) => config.link(LinkType::Hccs),
            Some(LinkName::Pcie) => config.link(LinkType::Pcie),
            Some(LinkName::Ub) => config.link(LinkType::Ub),
            None => config,
        }
    }

    pub fn topology_file(&self) -> Option<&Path> {
        self.topology.as_ref()?.file.as_deref()
    }

    fn flag_in_use(&self) -> Option<&'static str> {
        self.soc
            .map(|_| "--soc")
            .or(self.link.map(|_| "--link"))
            .or(self.topology.as_ref().map(|_| "--topology"))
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
    Ub,
}

/// For an error in creating the ranks, whose one large allocation is the staging buffer.
pub fn not_created(error: Error) -> Failure {
    match &error {
        Error::Runtime { error: call, .. } if call.code == code::OUT_OF_MEMORY => Failure::refused(
            format!("the staging buffer (--buffer, or twice HCCL_BUFFSIZE) does not fit: {error}"),
        ),
        _ => error.into(),
    }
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
    ) -> Result<(Runtime, Option<VirtualNpu>), Failure> {
        if self.backend == Backend::Cann {
            return match needs_sim.or(self.chips.flag_in_use()) {
                Some(flag) => Err(Failure::refused(format!(
                    "{flag} is for the virtual NPU, not for --backend cann"
                ))),
                None => Ok((Runtime::cann()?, None)),
            };
        }
        let npu = VirtualNpu::new(adjust(self.chips.config(devices, true)))?;
        Ok((npu.runtime(), Some(npu)))
    }
}
