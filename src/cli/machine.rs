//! The flags that choose what to run on: a virtual NPU of some shape, or real devices.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use aicpu::runtime::{Runtime, code};
use aicpu::sim::{Config, Preset, Topology, VirtualNpu};
use aicpu::{Communicator, Error, Kernel, LinkType, Options, Soc, Timeout};
use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::files::read_at_most;
use crate::outcome::Failure;
use crate::values;

#[derive(clap::Args)]
pub struct MachineFlags {
    /// Run on the virtual NPU, or on real devices through CANN
    #[arg(long, value_enum, ignore_case = true, default_value_t = Backend::Sim)]
    pub backend: Backend,
    /// Queue tasks with our own entries, or through the primitives of a communicator that HCCL made
    #[arg(long, value_enum, ignore_case = true, default_value_t = TransportName::Native)]
    transport: TransportName,
    #[command(flatten)]
    pub sim: SimFlags,
    /// The size of each rank's staging buffer [default: twice HCCL_BUFFSIZE, or 400M]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    buffer: Option<u64>,
    /// How long a wait for a notify may take [default: HCCL_EXEC_TIMEOUT, or 1836]
    #[arg(long, value_name = "SECONDS|never", value_parser = values::timeout)]
    timeout: Option<Timeout>,
}

/// The flags that describe the virtual NPU.
#[derive(clap::Args)]
pub struct SimFlags {
    /// The virtual NPU's chip: a2, a3 or a5 [default: a3]
    #[arg(long, value_parser = values::soc)]
    soc: Option<Soc>,
    /// The links inside a server; only an a5 has the jetties of ub [default: hccs; on a5 pcie, or
    /// ub with a topology]
    #[arg(long, value_enum, ignore_case = true)]
    link: Option<LinkName>,
    /// S servers of D devices as SxD, uneven ones as 8+4, or a JSON file with servers and link
    /// figures [default: as many full servers as are needed]
    #[arg(long, value_name = "SxD|FILE", value_parser = topology)]
    topology: Option<GivenTopology>,
    /// The model's figures; under contest, local copies take no time for their bytes [default:
    /// physical]
    #[arg(long, value_enum, ignore_case = true)]
    preset: Option<PresetName>,
}

#[derive(Clone)]
struct GivenTopology {
    topology: Topology,
    file: Option<PathBuf>,
}

fn topology(text: &str) -> Result<GivenTopology, String> {
    let read = || -> anyhow::Result<_> {
        if text.chars().all(|c| c.is_ascii_digit() || "xX+ ".contains(c)) {
            return Ok(GivenTopology { topology: text.parse()?, file: None });
        }
        let file =
            std::fs::File::open(text).context("it is no shape such as 2x8 or 8+4, nor a file")?;
        let bytes = read_at_most(file, 1 << 20)?.context("the file is over the limit of 1 MiB")?;
        let topology = Topology::from_json(&encoding_rs::UTF_8.decode(&bytes).0)?;
        Ok(GivenTopology { topology, file: Some(text.into()) })
    };
    read().map_err(|error| format!("{error:#}"))
}

impl SimFlags {
    /// Chooses the number of devices: what the user `asked` for with `flag`, or else all of the
    /// topology's, or else `default`.
    pub fn devices(&self, flag: &str, asked: Option<u32>, default: u32) -> anyhow::Result<u32> {
        let Some(all) = self.topology.as_ref().map(|given| given.topology.devices()) else {
            return Ok(asked.unwrap_or(default));
        };
        let devices = asked.unwrap_or(all);
        ensure!(devices <= all, "{flag} is {devices}, but the topology has {all} devices");
        Ok(devices)
    }

    /// Configures the virtual NPU. If no topology was given and `devices` do not fit one server,
    /// `spread` puts them on several.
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
        let config = match self.preset {
            Some(PresetName::Contest) => config.preset(Preset::Contest),
            Some(PresetName::Physical) | None => config,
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

    /// Each of these flags, with whether it was given.
    fn given(&self) -> [(bool, &'static str); 4] {
        let Self { soc, link, topology, preset } = self;
        [
            (soc.is_some(), "--soc"),
            (link.is_some(), "--link"),
            (topology.is_some(), "--topology"),
            (preset.is_some(), "--preset"),
        ]
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    Sim,
    Cann,
}

impl Backend {
    /// With `--backend cann`, refuses the first of `flags` that is marked as given.
    pub fn refuse_sim_flags(self, flags: &[(bool, &str)]) -> anyhow::Result<()> {
        for (given, flag) in flags.iter().filter(|_| self == Self::Cann) {
            ensure!(!given, "{flag} is for the virtual NPU, not for --backend cann");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum TransportName {
    Native,
    Hosted,
}

#[derive(Clone, Copy, ValueEnum)]
enum LinkName {
    Hccs,
    Pcie,
    Ub,
}

#[derive(Clone, Copy, ValueEnum)]
enum PresetName {
    Physical,
    Contest,
}

/// Reports a failure to create the communicators. If memory ran out, it blames the staging buffer,
/// which is their only large allocation.
fn creation_failure(error: Error) -> Failure {
    match &error {
        Error::Runtime { error: call, .. } if call.code == code::OUT_OF_MEMORY => Failure::refused(
            format!("the staging buffer (--buffer, or twice HCCL_BUFFSIZE) does not fit: {error}"),
        ),
        _ => error.into(),
    }
}

/// Returns a warning if these ranks are joined by links that exist in simulation only.
pub fn links_note(ranks: &[Communicator]) -> aicpu::Result<Option<String>> {
    let links = (0..ranks.len() as u32).map(|peer| ranks[0].link(peer));
    let links = links.collect::<aicpu::Result<BTreeSet<_>>>()?;
    let name = |link| match link {
        LinkType::Roce => Some(link.name()),
        LinkType::Ub if ranks[0].device().soc() != Soc::A5 => {
            Some("ub without jetties (simulation only)")
        }
        _ => None,
    };
    let names = Vec::from_iter(links.into_iter().filter_map(name)).join(" and ");
    Ok((!names.is_empty()).then(|| format!("the ranks are joined by {names}")))
}

impl MachineFlags {
    pub fn options(&self) -> Result<Options, Failure> {
        let options = self.buffer.into_iter().fold(Options::from_env()?, Options::staging_bytes);
        Ok(self.timeout.into_iter().fold(options, Options::timeout))
    }

    /// Creates the ranks of a communicator on the chosen transport.
    pub fn create(
        &self,
        (runtime, ranks): (&Runtime, u32),
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Vec<Communicator>, Failure> {
        let create = match self.transport {
            TransportName::Native => Communicator::create,
            TransportName::Hosted => aicpu::create_hosted,
        };
        create(runtime, ranks, kernel, options).map_err(creation_failure)
    }

    /// Starts the back end. `sim_only` has the command's flags that need the virtual NPU, each with
    /// whether it was given.
    pub fn start(
        &self,
        devices: u32,
        sim_only: &[(bool, &str)],
        adjust: impl FnOnce(Config) -> Config,
    ) -> Result<(Runtime, Option<VirtualNpu>), Failure> {
        self.backend.refuse_sim_flags(&[sim_only, &self.sim.given()].concat())?;
        if self.backend == Backend::Cann {
            return Ok((Runtime::cann()?, None));
        }
        let npu = VirtualNpu::new(adjust(self.sim.config(devices, true)))?;
        Ok((npu.runtime(), Some(npu)))
    }
}
