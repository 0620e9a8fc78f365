//! The test rig: a virtual NPU for one test, and helpers that most tests use.

use std::sync::Arc;

use aicpu::runtime::{Calls, Runtime};
use aicpu::sim::{Config, Schedule, Topology, Usage, VirtualNpu};
use aicpu::sqe::Sqe;
use aicpu::{Buffer, Communicator, Diagnosis, Error, KernelCall, LinkType, Options, Result, Soc};
use proptest::test_runner::RngSeed;
use script_kernel::{Do, Script};

use crate::c_libraries::Installation;

pub const SOCS: [Soc; 3] = [Soc::A2, Soc::A3, Soc::A5];

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    /// The virtual NPU, called from Rust.
    Direct,
    /// The CANN back end, on the virtual NPU's C libraries.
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

/// Divides a number of repetitions by ten under an emulator, which is some twenty times slower.
/// There, the tests only need to show that the code works on that architecture.
pub fn scaled(full: u32) -> u32 {
    if std::env::var_os("AICPU_TEST_RUNNER").is_some() { full.div_ceil(10) } else { full }
}

/// A `proptest` configuration that runs the same cases every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: scaled(cases),
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

/// The description of a virtual NPU, from which a [`Rig`] is started.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub soc: Soc,
    pub ranks: u32,
    /// A topology such as `2x4` with `ranks` devices in all. Without it, there is one server.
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
        Rig { runtime: installation.runtime(), npu: None, installation: Some(installation) }
    }
}

/// A running virtual NPU. Dropping it asserts that the checker has found nothing, and that every
/// resource has been released.
pub struct Rig {
    pub runtime: Runtime,
    npu: Option<VirtualNpu>,
    pub installation: Option<Installation>,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let npu = VirtualNpu::new(config).unwrap();
        Self { runtime: npu.runtime(), npu: Some(npu), installation: None }
    }

    pub fn npu(&self) -> &VirtualNpu {
        self.npu.as_ref().expect("a direct rig")
    }

    /// Takes the virtual NPU out without those assertions, for a test that expects findings.
    pub fn into_npu(mut self) -> VirtualNpu {
        self.npu.take().expect("a direct rig")
    }

    /// Creates all ranks of a communicator over all devices, with the standard kernel.
    pub fn create(&self, options: &Options) -> Vec<Communicator> {
        Communicator::create(
            &self.runtime,
            self.runtime.device_count().unwrap(),
            &aicpu::standard_kernel(),
            options,
        )
        .unwrap()
    }

    /// Like [`Self::create`], but with the traced test kernel, which also runs scripts.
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

/// The back end of `runtime`, for tests that make its calls as a C program would.
#[allow(unsafe_code)]
pub fn calls(runtime: &Runtime) -> Arc<dyn Calls> {
    // SAFETY: it is a virtual NPU, which checks addresses, and no test names a kernel's own memory.
    unsafe { runtime.calls() }.clone()
}

#[allow(unsafe_code)]
pub fn rewrite_entries(
    npu: &VirtualNpu,
    rewrite: impl FnMut(u32, Sqe) -> Option<Sqe> + Send + 'static,
) {
    // SAFETY: no test aims an entry at a kernel's own memory.
    unsafe { npu.rewrite_entries(rewrite) }
}

/// The diagnosis of a result that must be a communicator's failure.
#[track_caller]
pub fn diagnosis<T>(result: Result<T>) -> Diagnosis {
    match result {
        Err(Error::Failed(diagnosis)) => (*diagnosis).clone(),
        Err(other) => panic!("no diagnosis: {other}"),
        Ok(_) => panic!("it should have failed"),
    }
}

/// One step of a script for the test kernel: its action, its thread, and its two operands.
pub type Step = (Do, u64, u64, u64);

pub fn words(steps: &[Step]) -> Vec<u64> {
    steps.iter().flat_map(|&(action, thread, a, b)| [action as u64, thread, a, b]).collect()
}

/// Prepares a launch of `steps`, with two helper threads and a channel to every peer.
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

/// Pseudo-random test data, which differs for each `salt`.
pub fn pattern(salt: u32, len: usize) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(salt.into());
    (0..len).map(|_| random.i32(..)).collect()
}
