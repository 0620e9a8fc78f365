//! A virtual NPU. It loads the kernel library that a device would load, serves its driver calls,
//! and executes the bytes that it writes into the queues. It knows no operator.
//!
//! One discrete-event scheduler runs all devices in virtual time, so a timeout of half an hour
//! passes at once. Its times come from a model with public [`Figures`](aicpu_runtime::Figures), and
//! have never been compared with hardware.

mod agenda;
#[allow(unsafe_code)]
mod arithmetic;
mod calls;
mod checker;
mod config;
mod device;
#[allow(unsafe_code)]
mod driver;
mod execute;
mod host_requests;
mod hosts;
#[allow(unsafe_code)]
mod library;
mod machine;
#[allow(unsafe_code)]
mod memory;
mod notify;
mod program;
mod queue;
mod reach;
mod remote;
mod resolve;
mod sharing;
mod stopwatch;
mod summary;
mod symbolic;
#[cfg(test)]
mod tests;
mod timing;
mod topology;
mod trace;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use aicpu_runtime::Runtime;
use aicpu_runtime::{Error, KernelLog, Result};
use aicpu_shared::sqe::Sqe;
pub use checker::{Finding, FindingKind};
pub use config::{Config, Schedule};
#[doc(hidden)]
pub use remote::{Server, connect, launched};
pub use summary::{LinkUse, PathStep, Summary};
pub use symbolic::{Formula, WrongRange};
pub use topology::Topology;
pub use trace::ExecutedSqe;

use crate::calls::Npu;

/// A machine with some virtual devices. Clones are the same machine, and machines share nothing.
///
/// ```
/// # use aicpu::{sim::*, *};
/// let npu = VirtualNpu::new(Config::new(Soc::A3, 1).check(true))?;
/// let device = Device::open(&npu.runtime(), 0)?;
/// let (stream, never_written) = (device.stream()?, device.alloc::<u8>(8)?);
/// stream.copy(&device.alloc(8)?, &never_written)?;
/// stream.synchronize()?;
/// assert_eq!(npu.findings()[0].kind, FindingKind::UnwrittenRead);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct VirtualNpu(Arc<Npu>);

/// What a [`VirtualNpu`] has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Entries of kernels' queues that have been executed.
    pub sqes: u64,
    /// Bytes that have been copied or reduced by tasks.
    pub bytes_moved: u64,
    /// The virtual clock, which also runs through timeouts and sleeps.
    pub clock: Duration,
    /// The modelled time from the first launch that queued an entry to the end of the last entry.
    pub model_time: Duration,
}

/// What is in use on all devices together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is a count of what it names")]
pub struct Usage {
    pub open_devices: usize,
    pub allocations: usize,
    pub streams: usize,
    pub notifies: usize,
    pub events: usize,
    pub binaries: usize,
    pub peer_links: usize,
    /// Exports and imports.
    pub keys: usize,
}

impl std::fmt::Debug for VirtualNpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VirtualNpu").finish_non_exhaustive()
    }
}

impl VirtualNpu {
    /// Starts a machine.
    pub fn new(config: Config) -> Result<Self> {
        let machine = machine::Machine::new(config).map_err(Error::Invalid)?;
        Ok(Self(Arc::new(Npu::start(machine))))
    }

    /// What to open devices and create communicators on.
    pub fn runtime(&self) -> Runtime {
        Runtime(self.0.clone())
    }

    /// Lets other processes of this user [`connect`] to it, as `aicpu launch` does.
    #[doc(hidden)]
    pub fn serve(&self) -> Result<Server> {
        Server::start(self.0.clone())
    }

    /// What it has done so far.
    pub fn statistics(&self) -> Statistics {
        let machine = self.0.machine();
        Statistics {
            clock: Duration::from_nanos(machine.agenda.model_time()),
            model_time: Duration::from_nanos(machine.timing.active()),
            ..machine.statistics
        }
    }

    /// What is in use now.
    pub fn usage(&self) -> Usage {
        self.0.machine().usage()
    }

    /// What the checker has found so far; see [`Config::check`]. A notify that is left set is
    /// found when it is destroyed, so drop the communicators first.
    pub fn findings(&self) -> Vec<Finding> {
        self.0
            .machine()
            .checker
            .as_ref()
            .map_or_else(Vec::new, |checker| checker.findings().to_vec())
    }

    /// The entries that have been executed, in order; see [`Config::trace`].
    pub fn executed(&self) -> Vec<ExecutedSqe> {
        self.0.machine().trace.as_ref().map_or_else(Vec::new, |trace| trace.executed())
    }

    /// Writes a Chrome trace, for Perfetto, with each device's kernel `logs`; see [`Config::trace`].
    pub fn write_trace(
        &self,
        out: impl std::io::Write,
        logs: &[(u32, KernelLog)],
    ) -> std::io::Result<()> {
        let machine = self.0.machine();
        let trace = machine
            .trace
            .as_ref()
            .ok_or_else(|| std::io::Error::other("this virtual NPU keeps no trace"))?;
        trace.write_chrome(out, machine.generation(), logs, |time| {
            machine.agenda.to_model_time(time)
        })
    }

    /// Breaks the link between two devices: copies over it fail, and records are lost in silence.
    pub fn break_link(&self, a: u32, b: u32) {
        self.0.machine().broken_links.insert((a.min(b), a.max(b)));
    }

    /// Makes the runtime call with this CANN name fail once, after it has succeeded `after` more times.
    pub fn refuse_call(&self, call: &'static str, after: u32) {
        self.0.machine().refusal = Some((call, after));
    }

    /// Passes each entry through `tamper`, with its device, before it is executed. `None` skips it.
    pub fn tamper(&self, tamper: impl FnMut(u32, Sqe) -> Option<Sqe> + Send + 'static) {
        self.0.machine().tamper = Some(Box::new(tamper));
    }
}
