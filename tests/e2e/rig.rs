//! A machine for one test.

use aicpu::runtime::Runtime;
use aicpu::sim::{Config, Schedule, Topology, Usage, VirtualNpu};
use aicpu::{Buffer, Communicator, Diagnosis, Error, KernelCall, LinkType, Options, Result, Soc};
use proptest::test_runner::RngSeed;
use script_kernel::{Do, Script};

use crate::c_libraries::Installation;

pub const SOCS: [Soc; 3] = [Soc::A2, Soc::A3, Soc::A5];

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Direct,
    CLibraries,
}

/// Makes two tests of each function that takes a [`Backend`].
macro_rules! on_both_backends {
    ($(fn $name:ident($backend:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($backend: $crate::rig::Backend) $body

            #[test]
            fn direct() {
                test($crate::rig::Backend::Direct);
            }

            #[test]
            fn c_libraries() {
                test($crate::rig::Backend::CLibraries);
            }
        }
    )*};
}

/// Asserts that a result is an error whose text has each of these pieces.
macro_rules! assert_error {
    ($result:expr, $($piece:expr),+ $(,)?) => {{
        let text = $result.map(drop).expect_err("it should have failed").to_string();
        $(assert!(text.contains($piece), "{:?} is not in: {text}", $piece);)+
    }};
}

/// An emulator is some twenty times slower, and there the architecture is what is being tested.
pub fn scaled(full: u32) -> u32 {
    if std::env::var_os("AICPU_TEST_RUNNER").is_some() { full.div_ceil(10) } else { full }
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: scaled(cases),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub soc: Soc,
    pub ranks: u32,
    /// A topology of so many devices, in place of one server.
    pub servers: Option<&'static str>,
    pub link: Option<LinkType>,
    pub depth: Option<u32>,
    pub seed: Option<u64>,
}

pub fn machine(soc: Soc, ranks: u32) -> Machine {
    Machine { soc, ranks, servers: None, link: None, depth: None, seed: None }
}

pub fn cluster(soc: Soc, servers: &'static str) -> Machine {
    let ranks = servers.parse::<Topology>().unwrap().devices();
    Machine { servers: Some(servers), ..machine(soc, ranks) }
}

impl Machine {
    pub fn config(self) -> Config {
        let config = match self.servers {
            Some(servers) => Config::cluster(self.soc, &servers.parse().unwrap()),
            None => Config::new(self.soc, self.ranks),
        };
        let config =
            config.check(true).schedule(self.seed.map_or(Schedule::Free, Schedule::Seeded));
        self.depth
            .into_iter()
            .fold(self.link.into_iter().fold(config, Config::link), Config::queue_depth)
    }

    pub fn direct(self) -> Rig {
        Rig::new(self.config())
    }

    pub fn on(self, backend: Backend) -> Rig {
        let Backend::CLibraries = backend else { return self.direct() };
        let name = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
        let spec = serde_json::json!({"soc": name(&self.soc), "devices": self.ranks, "topology": self.servers, "link": self.link.map(|link| name(&link)), "queue_depth": self.depth});
        let installation = Installation::start(&spec);
        Rig { runtime: installation.runtime(), npu: None, _installation: Some(installation) }
    }
}

/// When it is dropped, the checker must have found nothing and every resource must be back.
pub struct Rig {
    pub runtime: Runtime,
    npu: Option<VirtualNpu>,
    _installation: Option<Installation>,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let npu = VirtualNpu::new(config).unwrap();
        Self { runtime: npu.runtime(), npu: Some(npu), _installation: None }
    }

    pub fn npu(&self) -> &VirtualNpu {
        self.npu.as_ref().expect("a direct rig")
    }

    /// For a test that expects findings.
    pub fn into_npu(mut self) -> VirtualNpu {
        self.npu.take().expect("a direct rig")
    }

    /// Every rank of a communicator over all devices, on the standard kernel.
    pub fn create(&self, options: &Options) -> Vec<Communicator> {
        Communicator::create(
            &self.runtime,
            self.runtime.device_count().unwrap(),
            &aicpu::standard_kernel(),
            options,
        )
        .unwrap()
    }

    /// The same on the traced kernel that also runs scripts.
    pub fn create_scripted(&self, options: &Options) -> Vec<Communicator> {
        Communicator::create(
            &self.runtime,
            self.runtime.device_count().unwrap(),
            &fixtures::script_kernel(),
            options,
        )
        .unwrap()
    }

    pub fn run<T: Send>(
        &self,
        options: &Options,
        body: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        aicpu::run_ranks(self.create(options), body)
    }

    /// Runs a body that must succeed on every rank, with default options and scripts.
    #[track_caller]
    pub fn each_rank(&self, body: impl Fn(&Communicator) -> Result + Sync) {
        aicpu::run_ranks(self.create_scripted(&Options::default()), body)
            .unwrap_or_else(|error| panic!("{error}"));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if let Some(npu) = self.npu.as_ref().filter(|_| !std::thread::panicking()) {
            assert_eq!(npu.findings(), []);
            assert_eq!(npu.usage(), Usage::default());
        }
    }
}

#[track_caller]
pub fn diagnosis<T>(result: Result<T>) -> Diagnosis {
    match result {
        Err(Error::Failed(diagnosis)) => (*diagnosis).clone(),
        Err(other) => panic!("no diagnosis: {other}"),
        Ok(_) => panic!("it should have failed"),
    }
}

/// What a step does, its thread, and its two operands.
pub type Step = (Do, u64, u64, u64);

pub fn words(steps: &[Step]) -> Vec<u64> {
    steps.iter().flat_map(|&(action, thread, a, b)| [action as u64, thread, a, b]).collect()
}

/// A launch of `steps` with two helpers and a channel to every peer.
pub fn script<'a>(
    comm: &'a Communicator,
    buffers: &[&Buffer<i32>],
    steps: &[Step],
) -> KernelCall<'a, Script> {
    let call = comm.call(Script { first_word: 0, cached: 0 }).words(words(steps)).helpers(2);
    buffers
        .iter()
        .fold(call.peers((0..comm.ranks()).filter(|&peer| peer != comm.rank())), |call, buffer| {
            call.buffer(buffer)
        })
}

/// Different for every `salt` and every place.
pub fn pattern(salt: u32, len: usize) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(salt.into());
    (0..len).map(|_| random.i32(..)).collect()
}
