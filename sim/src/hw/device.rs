//! One device, and the ids of its resources.
//!
//! Each kind of id has a range of its own, so a program that mixes two up fails here as it could on
//! hardware.

use aicpu_runtime::Soc;
use aicpu_runtime::calls::{ProcessId, QueueIds, Side};
use rustc_hash::FxHashSet;

use super::peers::Peers;
use crate::engine::QueueKey;

pub const AICPU_CORES: usize = 6;
const MEMORY_BYTES: u64 = 64 << 30;
const FIRST_IDS: QueueIds = QueueIds { stream: 10_000, sq: 2_100, cq: 4_200, logical_cq: 6_300 };

slotmap::new_key_type! {
    /// Identifies a notify, a count notify or an event.
    pub struct SignalKey;
}

/// The device and the process that a resource belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner {
    pub device: usize,
    pub process: ProcessId,
}

/// A device's entry for one of its notifies. It has all that the decoding of a task needs.
#[derive(Clone, Copy)]
pub struct NotifySlot {
    pub key: SignalKey,
    pub side: Side,
    pub claim: Claim,
}

impl From<NotifySlot> for SignalKey {
    fn from(slot: NotifySlot) -> Self {
        slot.key
    }
}

/// The last of the driver calls that an A2 or A3 kernel must make before it uses a notify.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    None,
    /// It has called `halResourceIdRestore`.
    Restored,
    /// It has also called `halResourceIdCheck`.
    Checked,
}

pub struct Device {
    /// The processes that have it open, once for each time that they opened it.
    pub opened_by: Vec<ProcessId>,
    pub free_bytes: u64,
    pub peers: Peers,
    pub streams: IdTable<QueueKey>,
    /// The events that the program has destroyed, but that queued tasks may still use.
    pub retired_events: FxHashSet<SignalKey>,
    pub notifies: IdTable<NotifySlot>,
    pub count_notifies: IdTable<SignalKey>,
    /// The process of each kernel that occupies an AICPU core.
    pub kernels: Vec<ProcessId>,
    pub waiting_for_core: Vec<QueueKey>,
    /// The processes whose AICPU scheduler the watchdog has killed. They can launch nothing until
    /// they have closed the device.
    pub killed_schedulers: Vec<ProcessId>,
    /// How many times its completion queues have been polled.
    pub polls: u64,
    /// Its rank in the communicator that a kernel last set up or used.
    pub rank: Option<u32>,
}

impl Device {
    pub fn new(soc: Soc) -> Self {
        Self {
            opened_by: Vec::new(),
            free_bytes: MEMORY_BYTES,
            peers: Peers::default(),
            streams: IdTable::new(soc.stream_limit()),
            retired_events: FxHashSet::default(),
            notifies: IdTable::new(soc.notify_limit()),
            count_notifies: IdTable::new(soc.notify_limit()),
            kernels: Vec::new(),
            waiting_for_core: Vec::new(),
            killed_schedulers: Vec::new(),
            polls: 0,
            rank: None,
        }
    }

    pub fn is_open(&self) -> bool {
        !self.opened_by.is_empty()
    }

    /// Finds a queue by one of its ids. `kind` selects which, such as `|ids| ids.sq`.
    pub fn queue(&self, id: u32, kind: impl Fn(QueueIds) -> u32) -> Option<QueueKey> {
        self.streams.get(id.checked_sub(kind(FIRST_IDS))?)
    }
}

/// Returns the ids of the queue that has `index` in its device's stream table.
pub fn queue_ids(index: u32) -> QueueIds {
    let QueueIds { stream, sq, cq, logical_cq } = FIRST_IDS;
    let [stream, sq, cq, logical_cq] = [stream, sq, cq, logical_cq].map(|first| first + index);
    QueueIds { stream, sq, cq, logical_cq }
}

/// Allocates ids below a limit round-robin, so that a stale id does not soon name something else.
pub struct IdTable<T> {
    /// Indexed by id, up to the highest that has been used.
    slots: Vec<Option<T>>,
    limit: u32,
    next: u32,
}

impl<T: Copy> IdTable<T> {
    pub fn new(limit: u32) -> Self {
        Self { slots: Vec::new(), limit, next: 0 }
    }

    /// Picks the next unused id, for the caller to [`insert`](Self::insert).
    pub fn next_free(&mut self) -> Option<u32> {
        let mut ids = (self.next..self.limit).chain(0..self.next);
        ids.find(|&id| self.get(id).is_none()).inspect(|id| self.next = id + 1)
    }

    pub fn insert(&mut self, id: u32, value: T) {
        self.slots.resize(self.slots.len().max(id as usize + 1), None);
        self.slots[id as usize] = Some(value);
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        self.slots.get_mut(id as usize)?.take()
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.slots.get_mut(id as usize)?.as_mut()
    }

    pub fn get(&self, id: u32) -> Option<T> {
        *self.slots.get(id as usize)?
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.slots.iter().flatten().copied()
    }
}
