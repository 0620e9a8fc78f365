//! The two kinds of queue: a host stream, and a submission queue that kernels write entries into.

use std::collections::VecDeque;

use aicpu_runtime::calls::{QueueIds, Side};
use aicpu_shared::completion::Completion;
use aicpu_shared::sqe::Sqe;

use super::device::{Owner, queue_ids};
use super::error::CallError;
use super::links::Route;
use super::memory::Pages;
use super::prefetch::prefetch;
use super::task::{GraphKey, Op};
use super::ub::Work;
use crate::engine::{QueueKey, Time, Timer, WaiterKey};

/// The number of tasks that a host stream holds.
pub const HOST_DEPTH: usize = 2048;

pub struct Queue {
    pub owner: Owner,
    /// Its index in its device's stream table.
    pub index: u32,
    pub kind: QueueKind,
    /// The task at the head, once it has started.
    pub active: Option<ActiveTask>,
    /// Increases when that task ends, which invalidates the actions still scheduled for it.
    pub epoch: u64,
    pub halted: bool,
}

pub struct ActiveTask {
    pub op: Op,
    /// The entry that it was decoded from, on a submission queue.
    pub sqe: Option<Sqe>,
    pub start: Time,
    /// For a copy, the links that it uses.
    pub route: Option<Route>,
    /// For a copy, whether its bytes have started to move.
    pub moving: bool,
    /// For a launch, the modelled time at which the kernel finishes the work that it has done so
    /// far.
    pub busy_until: Time,
    /// For an entry, the stream and the start time of the launch that wrote it.
    pub launch: Option<(QueueKey, Time)>,
    /// Its timeout, once it has stalled.
    pub timer: Option<Timer>,
}

pub enum QueueKind {
    Host(HostStream),
    Ring(Ring),
}

#[derive(Default)]
pub struct HostStream {
    pub tasks: VecDeque<Op>,
    /// The first failure that no synchronize has reported yet.
    pub error: Option<CallError>,
    /// The threads that wait for it to drain, or to have room.
    pub waiters: Vec<WaiterKey>,
    pub aborts: u64,
    /// The graph that it belongs to, if it is not a stream of the program's.
    pub lane_of: Option<GraphKey>,
    pub core: Core,
}

/// The host thread that runs the code of a stream's timed compute tasks.
#[derive(Default)]
pub struct Core {
    /// Whether it is that code's turn.
    pub is_running: bool,
    pub waiter: Option<WaiterKey>,
}

/// A submission queue, with its completion queue.
pub struct Ring {
    pub pages: Pages,
    pub depth: u32,
    pub head: u32,
    pub tail: u32,
    /// Whether a kernel has called `halResourceIdRestore` for it, as A2 and A3 require.
    pub restored: bool,
    /// The batches of the entries that have not started. Every entry needs the first, so that is
    /// kept with the queue.
    batch: Option<Batch>,
    later_batches: VecDeque<Batch>,
    pub completions: Vec<Completion>,
    /// While a UB doorbell is at the head, its tasks that have not ended.
    pub work: VecDeque<Work>,
}

/// The entries that one doorbell submitted.
#[derive(Clone, Copy)]
pub struct Batch {
    pub entries: u32,
    /// The modelled time at which the kernel has finished writing them.
    pub ready: Time,
    /// That kernel's stream, and the start time of its launch.
    pub launch: (QueueKey, Time),
}

impl Ring {
    /// The slot after the head.
    #[inline]
    pub fn after_head(&self) -> u32 {
        if self.head + 1 == self.depth { 0 } else { self.head + 1 }
    }

    /// Reads the entry at the head, and has the processor fetch the next.
    #[inline]
    pub fn head_entry(&self) -> Sqe {
        prefetch(self.pages.slot_address(self.after_head()) as *const Sqe);
        self.pages.entry(self.head)
    }

    pub fn add_batch(&mut self, batch: Batch) {
        match self.batch {
            _ if batch.entries == 0 => {}
            None => self.batch = Some(batch),
            Some(_) => self.later_batches.push_back(batch),
        }
    }

    /// Removes the entry at the head from its batch, and returns that batch.
    #[inline]
    pub fn take_from_batch(&mut self) -> Option<Batch> {
        let batch = self.batch.as_mut()?;
        batch.entries -= 1;
        match batch.entries {
            0 => std::mem::replace(&mut self.batch, self.later_batches.pop_front()),
            _ => self.batch,
        }
    }
}

impl Queue {
    /// `depth` is the number of slots, if it is a submission queue.
    pub fn new(owner: Owner, index: u32, side: Side, depth: u32) -> std::io::Result<Self> {
        // A ring starts near its end, so that even short runs wrap.
        let start = depth - 1 - index % 5;
        let kind = match side {
            Side::Host => QueueKind::Host(HostStream::default()),
            Side::Device => QueueKind::Ring(Ring {
                pages: Pages::new(u64::from(depth) * size_of::<Sqe>() as u64)?,
                depth,
                head: start,
                tail: start,
                restored: false,
                batch: None,
                later_batches: VecDeque::new(),
                completions: Vec::new(),
                work: VecDeque::new(),
            }),
        };
        Ok(Self { owner, index, kind, active: None, epoch: 0, halted: false })
    }

    pub fn ids(&self) -> QueueIds {
        queue_ids(self.index)
    }

    pub fn name(&self) -> String {
        match self.kind {
            QueueKind::Host(_) => format!("stream {}", self.ids().stream),
            QueueKind::Ring(_) => format!("queue {}", self.ids().sq),
        }
    }

    #[inline]
    pub fn ring(&self) -> Option<&Ring> {
        if let QueueKind::Ring(ring) = &self.kind { Some(ring) } else { None }
    }

    /// The part of a UB doorbell that is the active task, or the next.
    #[inline]
    pub fn work(&self) -> Option<&Work> {
        self.ring()?.work.front()
    }

    /// Returns the active task, followed by a host stream's tasks that have not started.
    pub fn unfinished(&self) -> impl Iterator<Item = &Op> {
        self.active.iter().map(|task| &task.op).chain(self.pending().into_iter().flatten())
    }

    /// Returns a host stream's tasks that have not started.
    pub fn pending(&self) -> Option<&VecDeque<Op>> {
        if let QueueKind::Host(host) = &self.kind { Some(&host.tasks) } else { None }
    }
}
