//! The task cache, which records an operator's tasks once and replays them on other buffers.
//!
//! A recording outlives the launch that made it, but that launch's buffers may not. So each
//! recorded address says what it points into, and is replayed only if that is still there.

use core::cell::Cell;
use core::ops::Range;

use aicpu_shared::sqe::{Sqe, kind};
use spin::mutex::SpinMutex;

use crate::queue::batch::Batch;
use crate::queue::writer::Queue;
use crate::raw::arena::Arena;
use crate::raw::block::Block;
use crate::raw::platform::Line;
use crate::raw::slice::holds;
use crate::raw::thread_table::ThreadTable;
use crate::{Fault, Generation, Local, Result, TaskInfo, Timeout};

const MAX_TAG_BYTES: usize = 64;
const MAX_ENTRIES: usize = 128;

/// The recordings, in the order in which their records lie in the cache's memory.
type Index = heapless::Vec<Entry, MAX_ENTRIES>;

struct Entry {
    tag: heapless::Vec<u8, MAX_TAG_BYTES>,
    records: Range<usize>,
    buffer_lens: [u64; 2],
    /// The notify timeout, which is part of the recorded waits.
    timeout: Timeout,
    /// Whether any of its addresses is [`Target::Argument`].
    uses_arguments: bool,
}

/// One task of a recording.
#[derive(Clone, Copy)]
pub struct Record {
    sqe: Sqe,
    line: Line,
    /// The slot of its thread.
    slot: u16,
    /// For a copy, what its source and its destination point into.
    targets: [Target; 2],
}
const _: () = assert!(size_of::<Record>() == 80, "the docs state this size");

/// What a recorded address points into.
#[derive(Clone, Copy)]
enum Target {
    /// Memory that lasts as long as the communicator, such as a staging buffer.
    Communicator,
    /// One of the two movable buffers. The address is an offset into it.
    Movable(u8),
    /// The launch's buffer that has this index. A replay needs it to be in the same place.
    Argument(u8),
}

/// The launch that records or replays, and its two movable buffers.
pub struct Site<'l, 'a> {
    pub batch: &'l Batch<'a>,
    pub threads: &'a ThreadTable,
    pub block: &'l Block<'a>,
    pub generation: Generation,
    pub movable: [Local<'l>; 2],
}

impl Site<'_, '_> {
    /// Returns `None` for a task that could not be replayed safely.
    fn record(&self, task: &TaskInfo) -> Option<Record> {
        let line = self.threads.get(task.thread).ok()?.lines.of(&task.sqe);
        let (mut sqe, mut targets) = (task.sqe.with_id(0), [Target::Communicator; 2]);
        let len = sqe.sdma_len(self.generation);
        for (address, target) in sqe.sdma_addresses_mut().into_iter().flatten().zip(&mut targets) {
            *target = self.target(*address, len)?;
            *address -= self.base(*target);
        }
        Some(Record { sqe, line, slot: task.thread.slot() as u16, targets })
    }

    /// Returns `None` for a range that is only partly inside a movable buffer.
    fn target(&self, address: u64, len: u64) -> Option<Target> {
        if let Some(index) = self.movable.iter().position(|&buffer| overlaps(buffer, address, len))
        {
            return holds(*self.movable.get(index)?, address, len)
                .then_some(Target::Movable(index as u8));
        }
        // Every slice that a kernel can have comes from its launch or from the communicator.
        match self.block.locals().position(|buffer| holds(buffer, address, len)) {
            Some(index) => index.try_into().ok().map(Target::Argument),
            None => Some(Target::Communicator),
        }
    }

    /// What the recorded addresses of `target` count from.
    fn base(&self, target: Target) -> u64 {
        let Target::Movable(index) = target else { return 0 };
        self.movable.get(usize::from(index)).map_or(0, |buffer| buffer.address())
    }

    /// Whether this launch's buffers hold all that `record` needs of them.
    fn has_arguments_of(&self, Record { mut sqe, targets, .. }: Record) -> bool {
        let len = sqe.sdma_len(self.generation);
        sqe.sdma_addresses_mut().into_iter().flatten().zip(targets).all(|(&mut address, target)| {
            let Target::Argument(index) = target else { return true };
            self.block.local(index.into()).is_ok_and(|buffer| holds(buffer, address, len))
        })
    }

    fn replay(&self, Record { mut sqe, line, slot, targets }: Record) -> Result {
        for (address, target) in sqe.sdma_addresses_mut().into_iter().flatten().zip(targets) {
            *address += self.base(target);
        }
        let thread =
            self.threads.at(slot.into()).ok_or(Fault::NoSuchThread { handle: slot.into() })?;
        Queue { batch: self.batch, thread }.push_from::<8>(line, |_| sqe)
    }
}

fn overlaps(buffer: Local, address: u64, len: u64) -> bool {
    buffer.address().max(address) < (buffer.address() + buffer.len()).min(address + len)
}

/// What [`Launch::cached`](crate::Launch::cached) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cached {
    /// It ran the operator and recorded its tasks.
    Recorded,
    /// It queued the recorded tasks without running the operator.
    Replayed,
    /// It ran the operator and recorded nothing, because the cache is full, the buffers overlap,
    /// a copy is only partly inside one of them, or the transport is the hosted one.
    Bypassed,
}

/// A communicator's recordings.
pub struct TaskCache {
    records: Arena<Record>,
    /// Locked while an operator is being recorded, which must not use the cache itself.
    index: SpinMutex<Index>,
}

impl TaskCache {
    pub const fn new(records: Arena<Record>) -> Self {
        Self { records, index: SpinMutex::new(Index::new()) }
    }

    /// See [`Launch::cached`](crate::Launch::cached).
    pub fn run(&self, site: &Site, tag: &str, operator: impl FnOnce() -> Result) -> Result<Cached> {
        let too_long = Fault::TagTooLong { len: tag.len() as u64, limit: MAX_TAG_BYTES as u64 };
        let tag = heapless::Vec::from_slice(tag.as_bytes()).map_err(|_| too_long)?;
        let mut index = self.index.try_lock().ok_or(Fault::CacheBusy {})?;
        let [first, second] = site.movable;
        if overlaps(first, second.address(), second.len()) {
            // A replay could not tell which buffer an address in both should move with.
            return operator().map(|()| Cached::Bypassed);
        }
        let timeout = Timeout::from_wire(site.batch.notify_timeout.get().seconds());
        if let Some(entry) = index.iter().find(|entry| entry.tag == tag && entry.timeout == timeout)
            && self.replay(site, entry)?
        {
            return Ok(Cached::Replayed);
        }
        self.evict(&mut index, &tag);

        // Only a whole recording enters the index, so records past the last entry were abandoned.
        let start = index.last().map_or(0, |entry| entry.records.end);
        self.records.remove(start..usize::MAX);
        let (is_whole, uses_arguments) = (Cell::new(true), Cell::new(false));
        let record = |task: &TaskInfo| {
            if task.sqe.kind() == kind::CONDITION {
                return Err(Fault::NotCacheable { sqe_type: kind::CONDITION.into() });
            }
            match site.record(task).filter(|&record| self.records.push(record)) {
                Some(Record {
                    targets: [Target::Argument(_), _] | [_, Target::Argument(_)],
                    ..
                }) => uses_arguments.set(true),
                Some(_) => {}
                None => is_whole.set(false),
            }
            Ok(())
        };
        site.batch.with_task_callback(record, operator)?;
        let (records, buffer_lens) = (start..self.records.len(), site.movable.map(Local::len));
        let entry =
            Entry { tag, records, buffer_lens, timeout, uses_arguments: uses_arguments.get() };
        let kept = is_whole.get() && index.push(entry).is_ok();
        Ok(if kept { Cached::Recorded } else { Cached::Bypassed })
    }

    /// Forgets the recording under `tag`, if there is one.
    pub fn remove(&self, tag: &str) -> Result {
        self.evict(&mut *self.index.try_lock().ok_or(Fault::CacheBusy {})?, tag.as_bytes());
        Ok(())
    }

    /// Forgets every recording. The caller holds the communicator's lock.
    pub fn clear(&self) {
        // Only a panic leaves the index locked, and then no launch runs again.
        if let Some(mut index) = self.index.try_lock() {
            index.clear();
        }
    }

    /// Queues the tasks of `entry`, or returns `false` if a buffer that they use has gone.
    fn replay(&self, site: &Site, entry: &Entry) -> Result<bool> {
        for (range, (recorded, given)) in (0..).zip(entry.buffer_lens.into_iter().zip(site.movable))
        {
            if recorded != given.len() {
                return Err(Fault::CacheMismatch { range, recorded, given: given.len() });
            }
        }
        let records = || entry.records.clone().filter_map(|index| self.records.get(index));
        if entry.uses_arguments && !records().all(|record| site.has_arguments_of(record)) {
            return Ok(false);
        }
        records().try_for_each(|record| site.replay(record)).map(|()| true)
    }

    /// Removes a recording, and moves the later ones down to close the gap.
    fn evict(&self, index: &mut Index, tag: &[u8]) {
        let Some(entry) = index.iter().find(|entry| entry.tag == tag) else { return };
        let gap = entry.records.clone();
        self.records.remove(gap.clone());
        index.retain(|entry| entry.tag != tag);
        for Entry { records, .. } in index.iter_mut().filter(|entry| entry.records.start >= gap.end)
        {
            *records = records.start - gap.len()..records.end - gap.len();
        }
    }
}
