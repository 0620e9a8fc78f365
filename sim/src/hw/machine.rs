//! The whole state of a virtual NPU, which lives behind one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use aicpu_runtime::calls::ProcessId;
use aicpu_runtime::{Figures, Soc};
use aicpu_shared::sqe::Sqe;
use aicpu_shared::wqe::Wqe;
use slotmap::{SlotMap, SparseSecondaryMap};

use super::device::{Device, NotifySlot, Owner, SignalKey};
use super::event::{Event, Observers};
use super::graph::{Graph, OpenCapture};
use super::ipc::Ipc;
use super::links::Links;
use super::memory::Memory;
use super::prefetch::prefetch;
use super::queue::{ActiveTask, HostStream, Queue, QueueKind, Ring};
use super::signal::{Signal, mapped_address, register_address, split_address};
use super::task::{EntryPoint, GraphKey};
use super::timing_gate::{Hosts, TimingGate};
use super::ub::{Kind, Ub, UbKey};
use crate::config::{Config, Topology};
use crate::engine::{Engine, QueueKey, Time};

/// What a [`VirtualNpu`](crate::VirtualNpu) has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The number of submission queue entries that have been executed.
    pub sqes: u64,
    /// The number of UB's work-queue entries that have been executed.
    pub wqes: u64,
    /// The number of bytes that tasks have copied or reduced.
    pub bytes_moved: u64,
    /// The virtual clock, which also runs through timeouts and sleeps.
    pub clock: Duration,
    /// The modelled time from the first launch that queued an entry to the end of the last entry.
    pub model_time: Duration,
}

/// A kernel that has been given a core.
pub struct KernelRun {
    pub owner: Owner,
    /// See [`Device::rank`].
    pub rank: Option<u32>,
    /// The stream that launched it, and that stream's epoch at the time.
    pub stream: QueueKey,
    pub epoch: u64,
    pub entry: EntryPoint,
    pub block: Vec<u8>,
}

impl fmt::Display for KernelRun {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.entry.name)?;
        self.rank.iter().try_for_each(|rank| write!(f, " of rank {rank}"))?;
        write!(f, " on device {}", self.owner.device)
    }
}

type Rewrite = Box<dyn FnMut(u32, Sqe) -> Option<Sqe> + Send>;

pub struct Machine {
    pub config: Config,
    pub topology: Topology,
    pub figures: Figures,
    pub engine: Engine,

    pub devices: Vec<Device>,
    pub memory: Memory,
    pub links: Links,
    pub queues: SlotMap<QueueKey, Queue>,
    pub signals: SlotMap<SignalKey, Signal>,
    pub graphs: SlotMap<GraphKey, Graph>,
    pub captures: SparseSecondaryMap<GraphKey, OpenCapture>,
    pub ipc: Ipc,
    pub ub: Ub,
    pub gate: TimingGate,
    /// The seconds to which processes have set the AICPU scheduler's watchdog.
    pub watchdogs: BTreeMap<ProcessId, u32>,
    /// The addresses that stalled MC2 programs poll, each with its program's queue.
    pub polled: BTreeSet<(u64, QueueKey)>,
    /// The kernel that the active worker must run next.
    pub next_kernel: Option<KernelRun>,

    /// An injected fault: the name of a runtime call, and how many more times it succeeds.
    pub failing_call: Option<(&'static str, u32)>,
    /// An injected fault: changes or drops each entry before it is decoded.
    pub rewrite: Option<Rewrite>,
    /// The same for each WQE, which it cannot drop.
    pub rewrite_wqes: Option<Box<dyn FnMut(u32, Wqe) -> Wqe + Send>>,

    pub observers: Observers,
    /// Only the counts are kept here. [`Machine::statistics`] adds the times.
    pub counts: Statistics,
    /// The start of the first launch that rang a doorbell, and the end of the last entry.
    pub first_launch: Option<Time>,
    pub last_entry: Time,
}

impl AsMut<Engine> for Machine {
    fn as_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl Machine {
    pub fn new(config: Config) -> Result<Self, String> {
        let (topology, figures) = config.resolve()?;
        Ok(Self {
            topology,
            figures,
            engine: Engine::new(config.schedule, config.devices as usize),
            devices: (0..config.devices).map(|_| Device::new(config.soc)).collect(),
            memory: Memory::default(),
            links: Links::default(),
            queues: SlotMap::default(),
            signals: SlotMap::default(),
            graphs: SlotMap::default(),
            captures: SparseSecondaryMap::default(),
            ipc: Ipc::new(),
            ub: Ub::new(config.devices as usize),
            gate: TimingGate::default(),
            watchdogs: BTreeMap::new(),
            polled: BTreeSet::new(),
            next_kernel: None,
            failing_call: None,
            rewrite: None,
            rewrite_wqes: None,
            observers: Observers::default(),
            counts: Statistics::default(),
            first_launch: None,
            last_entry: 0,
            config,
        })
    }

    /// Reports an event to the observers.
    #[inline(always)]
    pub fn emit(&mut self, event: Event) {
        self.observers.emit(event, &self.memory);
    }

    pub fn gate_and_hosts(&mut self) -> (&mut TimingGate, &mut Engine, Hosts<'_>) {
        let Self { gate, engine, devices, queues, signals, memory, .. } = self;
        (gate, engine, Hosts { devices, queues, signals, memory })
    }

    pub fn statistics(&self) -> Statistics {
        let active = self.first_launch.map_or(0, |first| self.last_entry.saturating_sub(first));
        let [clock, model_time] =
            [self.engine.agenda.model_time(), active].map(Duration::from_nanos);
        Statistics { clock, model_time, ..self.counts }
    }

    pub fn is_a5(&self) -> bool {
        self.config.soc == Soc::A5
    }

    pub fn same_chip(&self, a: usize, b: usize) -> bool {
        self.config.master_of(&self.topology, a) == self.config.master_of(&self.topology, b)
    }

    /// How long a kernel of `process` may run before the AICPU scheduler's watchdog fires. Newer
    /// schedulers have no such watchdog, but a program cannot count on one of those.
    pub fn watchdog_seconds(&self, process: ProcessId) -> u32 {
        let default = if self.config.soc == Soc::A3 { 60 } else { 28 };
        self.watchdogs.get(&process).copied().unwrap_or(default)
    }

    /// Whether `from` may access the memory and the notifies of `to`.
    pub fn may_access(&self, from: usize, to: usize) -> bool {
        !self.topology.same_server(from, to)
            || self.devices[from].peers.enabled.contains(to)
            || self.same_chip(from, to)
    }

    /// Returns the notify whose register `accessor` sees at `address`.
    pub fn notify_at(&self, accessor: usize, address: u64) -> Option<SignalKey> {
        let (owner, id) = split_address(address);
        let by_copy = !self.is_a5() && !self.topology.same_server(accessor, owner);
        let expected = if by_copy { mapped_address } else { register_address };
        let valid = address == expected(accessor, owner, id) && self.may_access(accessor, owner);
        self.notify_for_task(owner, id).filter(|_| valid).map(|slot| slot.key)
    }

    /// Finds a device's notify for a task that is starting, and has the processor fetch its state.
    #[inline]
    #[allow(unsafe_code)]
    pub fn notify_for_task(&self, device: usize, id: u32) -> Option<NotifySlot> {
        let slot = self.devices.get(device)?.notifies.get(id)?;
        // SAFETY: a notify leaves its device's table when it is removed, so the key is valid. A
        // check of that would wait for the memory.
        let signal = std::ptr::from_ref(unsafe { self.signals.get_unchecked(slot.key) });
        [signal, signal.wrapping_add(1)].into_iter().for_each(prefetch);
        Some(slot)
    }

    pub fn remove_ub(&mut self, key: UbKey) {
        // A kernel may be in the middle of writing to a jetty's ring.
        if let Some(Kind::Jetty(jetty)) = self.ub.remove(key) {
            self.memory.quarantine(jetty.pages);
        }
    }

    pub fn host_stream(&mut self, key: QueueKey) -> Option<&mut HostStream> {
        if let QueueKind::Host(host) = &mut self.queues.get_mut(key)?.kind {
            Some(host)
        } else {
            None
        }
    }

    pub fn ring(&mut self, key: QueueKey) -> Option<&mut Ring> {
        if let QueueKind::Ring(ring) = &mut self.queues.get_mut(key)?.kind {
            Some(ring)
        } else {
            None
        }
    }

    pub fn active_task(&mut self, key: QueueKey) -> Option<&mut ActiveTask> {
        self.queues.get_mut(key)?.active.as_mut()
    }
}
