//! [`VirtualNpu`], which puts the hardware, its observers and the runtime's calls together.

use std::io;
use std::sync::Arc;

use aicpu_runtime::calls::{DeviceSlice, Side};
use aicpu_runtime::{Error, KernelLog, Result, Runtime};
use aicpu_shared::Element;
use aicpu_shared::sqe::Sqe;
use aicpu_shared::wqe::Wqe;
use serde::Serialize;

use crate::api::{Process, Server};
use crate::config::Config;
use crate::hw::{AccessKind, Actor, Event, Machine, SignalKind, Statistics};
use crate::observe::{
    Checker, ExecutedSqe, Finding, Formula, Proofs, Prover, Summary, Trace, Tracker, WrongRange,
};

/// A machine with virtual devices. Clones refer to the same machine, and machines share nothing.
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
pub struct VirtualNpu(pub(crate) Arc<Process>);

/// How many resources of each kind are in use, on all devices together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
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
    /// The exports and imports that have not been closed, and UB's jetties and tokens.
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
        let mut machine = Machine::new(config).map_err(Error::Invalid)?;
        if machine.config.check {
            machine.observers.get_or_add(|| Checker::new(machine.devices.len()));
        }
        if machine.config.trace {
            machine.observers.get_or_add(Trace::default);
        }
        Ok(Self(Arc::new(Process::start(machine))))
    }

    /// Returns the runtime on which to open its devices and create communicators.
    pub fn runtime(&self) -> Runtime {
        Runtime::over(self.0.clone())
    }

    /// Lets other processes of this user [`connect`](crate::connect) to it, as `aicpu launch` does.
    #[doc(hidden)]
    pub fn serve(&self) -> Result<Server> {
        Server::start(self.0.clone())
    }

    /// Keeps the real speed of other processes out of modelled time from the start, and not only
    /// once one of them has recorded a timing event.
    #[doc(hidden)]
    pub fn run_in_rounds(&self) {
        self.0.machine().gate.always = true;
    }

    /// Returns the devices whose hosts were so late that the others went on without them.
    #[doc(hidden)]
    pub fn late_devices(&self) -> Vec<usize> {
        Vec::from_iter(self.0.machine().gate.missed.iter().copied())
    }

    /// From now on, moves no data, and proves what other processes claim of their operators.
    #[doc(hidden)]
    pub fn start_proving(&self) {
        let machine = &mut self.0.machine();
        machine.memory.share_patterns();
        machine.observers.get_or_add(Prover::new);
    }

    /// Returns what has come of [`start_proving`](Self::start_proving).
    #[doc(hidden)]
    pub fn proofs(&self) -> Option<Proofs> {
        self.0.machine().observers.get().map(Prover::proofs)
    }

    /// Returns what it has done so far.
    pub fn statistics(&self) -> Statistics {
        self.0.machine().statistics()
    }

    /// Counts the resources that are in use now.
    pub fn usage(&self) -> Usage {
        let Machine { devices, memory, queues, signals, ipc, ub, .. } = &*self.0.machine();
        let events =
            signals.values().filter(|it| matches!(it.kind, SignalKind::Event { .. })).count();
        Usage {
            open_devices: devices.iter().filter(|device| device.is_open()).count(),
            allocations: memory.allocations(),
            streams: queues.len(),
            notifies: signals.len() - events,
            events,
            binaries: self.0.libraries().binaries(),
            keys: ipc.open_keys() + ub.objects.len(),
            peer_links: devices.iter().map(|device| device.peers.count()).sum(),
        }
    }

    /// Returns whether the notify with this id was created for use by the host or by the device.
    #[doc(hidden)]
    pub fn notify_side(&self, device: u32, id: u32) -> Option<Side> {
        Some(self.0.machine().devices.get(device as usize)?.notifies.get(id)?.side)
    }

    /// Returns what the checker has found so far; see [`Config::check`]. It finds a notify that was
    /// left set only when that is destroyed, so drop the communicators first.
    pub fn findings(&self) -> Vec<Finding> {
        self.0.machine().observers.get().map_or_else(Vec::new, Checker::findings)
    }

    /// Returns the entries that have been executed, in order; see [`Config::trace`].
    pub fn executed(&self) -> Vec<ExecutedSqe> {
        self.0.machine().observers.get().map_or_else(Vec::new, Trace::executed)
    }

    /// Writes a Chrome trace, for Perfetto, with each device's kernel `logs`; see
    /// [`Config::trace`].
    pub fn write_trace(&self, out: impl io::Write, logs: &[(u32, KernelLog)]) -> io::Result<()> {
        let Machine { observers, config, engine, .. } = &*self.0.machine();
        let trace = observers.get::<Trace>();
        let trace = trace.ok_or_else(|| io::Error::other("this virtual NPU keeps no trace"))?;
        trace.write_chrome(out, config.soc.generation(), logs, &engine.agenda)
    }

    /// Shows where the modelled time went. The critical path needs [`Config::trace`].
    pub fn summary(&self) -> Summary {
        let machine = self.0.machine();
        Summary::new(machine.observers.get(), &machine.links, machine.statistics().model_time)
    }

    /// Makes `buffer`, a `Buffer<T>`, the symbolic input `number`, in place of writing data to it.
    /// Whatever tasks derive from it is tracked and not computed, so it takes no memory, and the
    /// host cannot read it.
    pub fn symbolic_input<T: Element>(&self, number: u32, buffer: &impl DeviceSlice<T>) {
        let ((address, len), machine) = (buffer.extent(), &mut self.0.machine());
        if let Some(found) = machine.memory.find(address, len) {
            let actor = Actor::Host(found.owner.device);
            machine.emit(Event::Accessed { actor, kind: AccessKind::Write, address, len });
            let Machine { observers, memory, .. } = &mut **machine;
            let tracker = observers.get_or_add(Tracker::default);
            tracker.set_input(memory, address..address + len, number, 0);
        }
    }

    /// Proves that `output`, a `Buffer<T>`, equals `formula` whatever the inputs hold. The proof
    /// covers the order in which this run's tasks ran, and every order if
    /// [the checker](Config::check) has no findings.
    pub fn prove<T: Element>(
        &self,
        output: &impl DeviceSlice<T>,
        formula: &Formula,
    ) -> std::result::Result<(), WrongRange> {
        let ((address, len), machine) = (output.extent(), &mut self.0.machine());
        formula.prove::<T>(machine.observers.get_or_add(Tracker::default), address, len)
    }

    /// Breaks the link between two devices. Copies over it fail. Records fail over UB, and are
    /// silently lost over other links.
    pub fn break_link(&self, a: u32, b: u32) {
        self.0.machine().links.break_between(a as usize, b as usize);
    }

    /// Makes the runtime call with this CANN name fail once, after it has succeeded `after` more
    /// times.
    pub fn refuse_call(&self, call: &'static str, after: u32) {
        self.0.machine().failing_call = Some((call, after));
    }

    /// Passes each entry and its device to `rewrite` before it is executed. Returning `None` skips
    /// the entry.
    ///
    /// # Safety
    /// An entry that `rewrite` returns must not write to a kernel's own state or queues. The kernel
    /// runs in this process, and trusts the pointers that it keeps there.
    #[allow(unsafe_code)]
    pub unsafe fn rewrite_entries(
        &self,
        rewrite: impl FnMut(u32, Sqe) -> Option<Sqe> + Send + 'static,
    ) {
        self.0.machine().rewrite = Some(Box::new(rewrite));
    }

    /// Passes each WQE and its device to `rewrite` before it is executed.
    ///
    /// # Safety
    /// As for [`rewrite_entries`](Self::rewrite_entries).
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn rewrite_wqes(&self, rewrite: impl FnMut(u32, Wqe) -> Wqe + Send + 'static) {
        self.0.machine().rewrite_wqes = Some(Box::new(rewrite));
    }

    /// Does what [`rewrite_entries`](Self::rewrite_entries) does, and has the same conditions.
    #[deprecated = "it takes addresses on trust; use `rewrite_entries`"]
    pub fn tamper(&self, tamper: impl FnMut(u32, Sqe) -> Option<Sqe> + Send + 'static) {
        self.0.machine().rewrite = Some(Box::new(tamper));
    }
}
