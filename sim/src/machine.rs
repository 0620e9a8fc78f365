//! All of a virtual NPU's state, behind one lock.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_runtime::Soc;
use aicpu_shared::sqe::{Generation, Sqe};
use slotmap::SlotMap;

use crate::agenda::Agenda;
use crate::checker::Checker;
use crate::config::{Config, Schedule};
use crate::device::Device;
use crate::hosts::Hosts;
use crate::library::Libraries;
use crate::memory::Memory;
use crate::notify::{Signal, SignalKey};
use crate::queue::{Queue, QueueKey};
use crate::sharing::Sharing;
use crate::stopwatch::Stopwatches;
use crate::symbolic::Tracker;
use crate::timing::Timing;
use crate::trace::Trace;
use crate::workers::Workers;
use crate::{Statistics, Topology, Usage};

/// Why a runtime call is refused: a CANN status code, and the reason.
pub type Refusal = (i32, String);

type Tamper = Box<dyn FnMut(u32, Sqe) -> Option<Sqe> + Send>;

pub struct Machine {
    /// Tells this machine from others in the process; never 0.
    pub serial: u64,
    pub config: Config,
    pub topology: Topology,
    pub timing: Timing,
    pub stopwatches: Stopwatches,
    pub tracker: Tracker,
    pub agenda: Agenda,
    pub hosts: Hosts,
    pub workers: Workers,
    pub random: Option<fastrand::Rng>,

    pub devices: Vec<Device>,
    pub memory: Memory,
    pub queues: SlotMap<QueueKey, Queue>,
    pub signals: SlotMap<SignalKey, Signal>,
    pub libraries: Libraries,
    pub sharing: Sharing,
    /// The addresses that stalled MC2 programs read.
    pub watchers: BTreeSet<(u64, QueueKey)>,

    pub broken_links: BTreeSet<(u32, u32)>,
    pub refusal: Option<(&'static str, u32)>,
    pub tamper: Option<Tamper>,

    pub statistics: Statistics,
    pub checker: Option<Checker>,
    pub trace: Option<Trace>,
}

impl Machine {
    pub fn new(config: Config) -> Result<Self, String> {
        let (topology, figures) = config.resolve()?;
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let mut agenda = Agenda::default();
        agenda.follow_real_clock(true);
        Ok(Self {
            serial,
            topology,
            timing: Timing::new(figures),
            stopwatches: Stopwatches::default(),
            tracker: Tracker::default(),
            agenda,
            hosts: Hosts::default(),
            workers: Workers::default(),
            random: if let Schedule::Seeded(seed) = config.schedule {
                Some(fastrand::Rng::with_seed(seed))
            } else {
                None
            },
            devices: (0..config.devices).map(|_| Device::new(config.soc)).collect(),
            memory: Memory::default(),
            queues: SlotMap::default(),
            signals: SlotMap::default(),
            libraries: Libraries::default(),
            sharing: Sharing::new(),
            watchers: BTreeSet::new(),
            broken_links: BTreeSet::new(),
            refusal: None,
            tamper: None,
            statistics: Statistics::default(),
            checker: config.check.then(|| Checker::new(serial, config.devices as usize)),
            trace: config.trace.then(Trace::default),
            config,
        })
    }

    pub fn generation(&self) -> Generation {
        self.config.soc.generation()
    }

    pub fn is_a5(&self) -> bool {
        self.config.soc == Soc::A5
    }

    pub fn link_is_broken(&self, a: usize, b: usize) -> bool {
        self.broken_links.contains(&(a.min(b) as u32, a.max(b) as u32))
    }

    /// Whether `from` may touch the memory and notifies of `to`.
    pub fn may_reach(&self, from: usize, to: usize) -> bool {
        from == to || self.devices[from].peers.contains_key(&to) || self.are_apart(from, to)
    }

    /// Whether they are on different servers.
    pub fn are_apart(&self, a: usize, b: usize) -> bool {
        self.topology.server_of(a) != self.topology.server_of(b)
    }

    /// Tells the checker, if there is one.
    pub fn check(&mut self, tell: impl FnOnce(&mut Checker)) {
        self.checker.as_mut().map(tell);
    }

    pub fn usage(&self) -> Usage {
        let events = self.signals.values().filter(|signal| signal.is_event()).count();
        Usage {
            open_devices: self.devices.iter().filter(|device| device.opens > 0).count(),
            allocations: self.memory.allocations(),
            streams: self.queues.len(),
            notifies: self.signals.len() - events,
            events,
            binaries: self.libraries.binaries(),
            keys: self.sharing.keys(),
            peer_links: self.devices.iter().map(|device| device.peers.len()).sum(),
        }
    }
}
