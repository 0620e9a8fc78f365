//! One device's resources and numbers. No two kinds of id agree, as on hardware they need not.

use std::collections::VecDeque;

use aicpu_runtime::Soc;
use aicpu_runtime::calls::{PhysicalId, QueueIds};
use rustc_hash::FxHashMap;

use crate::Topology;
use crate::notify::SignalKey;
use crate::queue::QueueKey;

const AICPU_CORES: usize = 6;
const MEMORY_BYTES: u64 = 64 << 30;
const FIRST_PHYSICAL_ID: u32 = 2000;
const FIRST_LOCAL_ID: u32 = 4000;
const FIRST_POD_ID: u32 = 0x40_0000;
const FIRST_IDS: QueueIds = QueueIds { stream: 10_000, sq: 2_100, cq: 4_200, logical_cq: 6_300 };

pub struct Device {
    pub opens: u32,
    pub free_bytes: u64,
    /// The devices that it may reach, and how often each was enabled.
    pub peers: FxHashMap<usize, u32>,
    pub streams: IdTable<QueueKey>,
    pub notifies: IdTable<SignalKey>,
    pub count_notifies: IdTable<SignalKey>,
    pub free_cores: usize,
    pub waiting_for_core: VecDeque<QueueKey>,
    /// The workers whose kernels wait for a change here.
    pub spinning: Vec<usize>,
    /// Those that are about to look again.
    pub stirred: Vec<usize>,
    /// Polls of completion queues so far.
    pub polls: u64,
}

impl Device {
    pub fn new(soc: Soc) -> Self {
        Self {
            opens: 0,
            free_bytes: MEMORY_BYTES,
            peers: FxHashMap::default(),
            streams: IdTable::new(soc.stream_limit()),
            notifies: IdTable::new(soc.notify_limit()),
            count_notifies: IdTable::new(soc.notify_limit()),
            free_cores: AICPU_CORES,
            waiting_for_core: VecDeque::new(),
            spinning: Vec::new(),
            stirred: Vec::new(),
            polls: 0,
        }
    }

    pub fn queue_by_stream_id(&self, id: u32) -> Option<QueueKey> {
        self.streams.get(id.checked_sub(FIRST_IDS.stream)?)
    }

    pub fn queue_by_sq_id(&self, id: u32) -> Option<QueueKey> {
        self.streams.get(id.checked_sub(FIRST_IDS.sq)?)
    }

    pub fn queue_by_logical_cq_id(&self, id: u32) -> Option<QueueKey> {
        self.streams.get(id.checked_sub(FIRST_IDS.logical_cq)?)
    }
}

pub fn queue_ids(slot: u32) -> QueueIds {
    let QueueIds { stream, sq, cq, logical_cq } = FIRST_IDS;
    QueueIds { stream: stream + slot, sq: sq + slot, cq: cq + slot, logical_cq: logical_cq + slot }
}

impl Topology {
    /// These repeat on every server.
    pub(crate) fn physical_id(&self, device: usize) -> PhysicalId {
        PhysicalId(FIRST_PHYSICAL_ID + self.place_of(device) as u32)
    }

    pub(crate) fn local_id(&self, device: usize) -> u32 {
        FIRST_LOCAL_ID + self.place_of(device) as u32
    }

    /// The device with this physical id on the server of `asker`.
    pub(crate) fn neighbour(&self, asker: usize, PhysicalId(id): PhysicalId) -> Option<usize> {
        self.devices_of(self.server_of(asker))?.nth(id.checked_sub(FIRST_PHYSICAL_ID)? as usize)
    }

    pub(crate) fn pod_id(&self, device: usize) -> u32 {
        FIRST_POD_ID + device as u32
    }

    /// The device with this id in the super-pod, if it is on another server than `asker`.
    pub(crate) fn far_device(&self, asker: usize, pod_id: u32) -> Option<usize> {
        let device = pod_id.checked_sub(FIRST_POD_ID).filter(|&device| device < self.devices())?;
        Some(device as usize).filter(|&device| self.server_of(device) != self.server_of(asker))
    }
}

pub fn soc_name(soc: Soc) -> &'static str {
    match soc {
        Soc::A2 => "Ascend910B3",
        Soc::A3 => "Ascend910_9391",
        _ => "Ascend950PR_9599",
    }
}

/// Hands out ids below a limit in turn, so that a stale id does not soon name something else.
pub struct IdTable<T> {
    used: FxHashMap<u32, T>,
    limit: u32,
    next: u32,
}

impl<T: Copy> IdTable<T> {
    fn new(limit: u32) -> Self {
        Self { used: FxHashMap::default(), limit, next: 0 }
    }

    pub fn free_id(&mut self) -> Option<u32> {
        let id =
            (self.next..self.limit).chain(0..self.next).find(|id| !self.used.contains_key(id))?;
        self.next = id + 1;
        Some(id)
    }

    pub fn insert(&mut self, id: u32, value: T) {
        self.used.insert(id, value);
    }

    pub fn remove(&mut self, id: u32) {
        self.used.remove(&id);
    }

    pub fn get(&self, id: u32) -> Option<T> {
        self.used.get(&id).copied()
    }
}
