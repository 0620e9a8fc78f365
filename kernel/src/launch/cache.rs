//! The task cache, which records an operator's tasks once and replays them on other buffers.

use core::cell::Cell;

use aicpu_shared::sqe::{Sqe, kind};
use spin::mutex::SpinMutex;
use zerocopy::{FromBytes, IntoBytes};

use crate::queue::batch::Batch;
use crate::queue::writer::Queue;
use crate::raw::thread_table::ThreadTable;
use crate::{Fault, Local, Result, TaskInfo, ThreadId, Timeout};

const MAX_TAG_BYTES: usize = 64;
const MAX_ENTRIES: usize = 128;
const RECORD_BYTES: u64 = size_of::<Record>() as u64;

/// The recordings, in the order in which they lie in the cache's memory.
type Index = heapless::Vec<Entry, MAX_ENTRIES>;

pub struct Entry {
    tag: heapless::Vec<u8, MAX_TAG_BYTES>,
    /// Where its records start and end in the cache's memory.
    start: u64,
    end: u64,
    buffer_lens: [u64; 2],
    /// The notify timeout, which is part of the recorded waits.
    timeout: Timeout,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Record {
    thread: ThreadId,
    /// For a copy's source and destination: the index of the buffer that the address is an offset
    /// into, or [`Record::FIXED`] for an absolute address.
    buffers: [u32; 2],
    sqe: Sqe,
}

impl Record {
    const FIXED: u32 = u32::MAX;

    fn of(task: &TaskInfo, buffers: &[Local; 2]) -> Result<Self> {
        if task.sqe.kind() == kind::CONDITION {
            return Err(Fault::NotCacheable { sqe_type: kind::CONDITION.into() });
        }
        let mut record =
            Self { thread: task.thread, buffers: [Self::FIXED; 2], sqe: task.sqe.with_id(0) };
        for (address, found) in
            record.sqe.sdma_addresses_mut().into_iter().flatten().zip(&mut record.buffers)
        {
            let holds =
                |(_, buffer): &(u32, &Local)| address.wrapping_sub(buffer.address()) < buffer.len();
            if let Some((index, buffer)) = (0..).zip(buffers).find(holds) {
                (*found, *address) = (index, *address - buffer.address());
            }
        }
        Ok(record)
    }

    fn moved_to(mut self, buffers: &[Local; 2]) -> Sqe {
        for (address, index) in
            self.sqe.sdma_addresses_mut().into_iter().flatten().zip(self.buffers)
        {
            *address += buffers.get(index as usize).map_or(0, |buffer| buffer.address());
        }
        self.sqe
    }
}

/// What [`Launch::cached`](crate::Launch::cached) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cached {
    /// It ran the operator and recorded its tasks.
    Recorded,
    /// It queued the recorded tasks without running the operator.
    Replayed,
    /// It ran the operator and recorded nothing, because the cache is full or the buffers overlap.
    Bypassed,
}

/// A communicator's recordings.
pub struct TaskCache {
    /// The [`Record`]s of all recordings, with no gaps.
    memory: Local<'static>,
    pub index: SpinMutex<Index>,
}

impl TaskCache {
    pub const fn new(memory: Local<'static>) -> Self {
        Self { memory, index: SpinMutex::new(Index::new()) }
    }

    /// See [`Launch::cached`](crate::Launch::cached).
    pub fn run<'a>(
        &self,
        batch: &Batch<'a>,
        threads: &'a ThreadTable,
        tag: &str,
        buffers: [Local; 2],
        operator: impl FnOnce() -> Result,
    ) -> Result<Cached> {
        let too_long = Fault::TagTooLong { len: tag.len() as u64, limit: MAX_TAG_BYTES as u64 };
        let tag = heapless::Vec::from_slice(tag.as_bytes()).map_err(|_| too_long)?;
        let mut index = self.index.try_lock().ok_or(Fault::CacheBusy {})?;
        let [a, b] = buffers;
        if a.address().max(b.address()) < (a.address() + a.len()).min(b.address() + b.len()) {
            // A replay could not tell which buffer an address in both should move with.
            return operator().map(|()| Cached::Bypassed);
        }
        let timeout = Timeout::from_wire(batch.notify_timeout.get().seconds());
        if let Some(entry) = index.iter().find(|entry| entry.tag == tag && entry.timeout == timeout)
        {
            return self.replay((batch, threads), entry, &buffers).map(|()| Cached::Replayed);
        }
        self.evict(&mut index, &tag)?;

        let start = index.last().map_or(0, |entry| entry.end);
        // This becomes `None` if the memory runs out.
        let end = Cell::new(Some(start));
        let record = |task: &TaskInfo| {
            let record = Record::of(task, &buffers)?;
            let stored = end.get().filter(|&at| self.memory.store(at, record).is_ok());
            end.set(stored.map(|at| at + RECORD_BYTES));
            Ok(())
        };
        batch.with_task_callback(record, operator)?;
        // Only a whole recording enters the index, so an abandoned one is never replayed.
        let buffer_lens = buffers.map(Local::len);
        let entry = end.get().map(|end| Entry { tag, start, end, buffer_lens, timeout });
        let kept = entry.is_some_and(|entry| index.push(entry).is_ok());
        Ok(if kept { Cached::Recorded } else { Cached::Bypassed })
    }

    /// Forgets the recording under `tag`, if there is one.
    pub fn remove(&self, tag: &str) -> Result {
        self.evict(&mut *self.index.try_lock().ok_or(Fault::CacheBusy {})?, tag.as_bytes())
    }

    fn replay<'a>(
        &self,
        (batch, threads): (&Batch<'a>, &'a ThreadTable),
        entry: &Entry,
        buffers: &[Local; 2],
    ) -> Result {
        for (range, (&recorded, given)) in (0..).zip(entry.buffer_lens.iter().zip(buffers)) {
            if recorded != given.len() {
                return Err(Fault::CacheMismatch { range, recorded, given: given.len() });
            }
        }
        (entry.start / RECORD_BYTES..entry.end / RECORD_BYTES).try_for_each(|number| {
            let record: Record = self.memory.load(number * RECORD_BYTES)?;
            let queue = Queue { batch, thread: threads.get(record.thread)? };
            queue.push::<8>(|_| record.moved_to(buffers))
        })
    }

    /// Removes a recording, and moves the later ones down to close the gap.
    fn evict(&self, index: &mut Index, tag: &[u8]) -> Result {
        let Some(&Entry { start, end, .. }) = index.iter().find(|entry| entry.tag == tag) else {
            return Ok(());
        };
        let used = index.last().map_or(end, |entry| entry.end);
        for offset in (0..(used - end) / RECORD_BYTES).map(|number| number * RECORD_BYTES) {
            self.memory.store(start + offset, self.memory.load::<Record>(end + offset)?)?;
        }
        index.retain(|entry| entry.tag != tag);
        for entry in index.iter_mut().filter(|entry| entry.start >= end) {
            (entry.start, entry.end) = (entry.start - (end - start), entry.end - (end - start));
        }
        Ok(())
    }
}
