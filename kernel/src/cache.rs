//! Recording an operator's tasks once, and replaying them on other buffers.

use core::cell::Cell;

use aicpu_shared::sqe::{Sqe, kind};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Fault, Launch, Local, Result, TaskInfo, ThreadId, Timeout};

const MAX_TAG_BYTES: usize = 64;
const MAX_ENTRIES: usize = 128;
const RECORD_BYTES: u64 = size_of::<Record>() as u64;

/// The recordings, in the order in which they lie in the cache's memory.
pub(crate) type CacheIndex = heapless::Vec<Entry, MAX_ENTRIES>;

pub(crate) struct Entry {
    tag: heapless::Vec<u8, MAX_TAG_BYTES>,
    /// Its bytes in the cache's memory.
    start: u64,
    end: u64,
    buffer_lens: [u64; 2],
    /// The recorded waits carry it.
    timeout: Timeout,
}

#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
struct Record {
    thread: ThreadId,
    /// For a copy's source and destination: the buffer that the address is an offset into, or
    /// [`Record::FIXED`].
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

/// What [`Launch::cached`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cached {
    /// It ran the operator and kept its tasks.
    Recorded,
    /// It queued the kept tasks.
    Replayed,
    /// It ran the operator and kept nothing: the cache is full, or the buffers overlap.
    Bypassed,
}

impl Launch<'_> {
    /// Queues the tasks of `operator`, by running it the first time and by replaying them later.
    ///
    /// A replay moves every address inside `buffers` (say input and output) to where those are
    /// now, and renews the task ids. So `tag` must tell apart whatever else shapes the tasks.
    pub fn cached(
        &self,
        tag: &str,
        buffers: [Local; 2],
        operator: impl FnOnce() -> Result,
    ) -> Result<Cached> {
        let too_long = Fault::TagTooLong { len: tag.len() as u64, limit: MAX_TAG_BYTES as u64 };
        let tag = heapless::Vec::from_slice(tag.as_bytes()).map_err(|_| too_long)?;
        let mut index = self.context.cache.try_lock().ok_or(Fault::CacheBusy {})?;
        let [a, b] = buffers;
        if a.address().max(b.address()) < (a.address() + a.len()).min(b.address() + b.len()) {
            // An address in both could not be moved with either.
            return operator().map(|()| Cached::Bypassed);
        }
        let timeout = Timeout::from_wire(self.notify_timeout.get().seconds());
        if let Some(entry) = index.iter().find(|entry| entry.tag == tag && entry.timeout == timeout)
        {
            return self.replay(entry, &buffers).map(|()| Cached::Replayed);
        }
        self.evict(&mut index, &tag)?;

        let memory = Local::new(self.context.cache_memory);
        let start = index.last().map_or(0, |entry| entry.end);
        let end = Cell::new(Some(start));
        let record = |task: &TaskInfo| {
            let record = Record::of(task, &buffers)?;
            end.set(
                end.get().and_then(|at| memory.store(at, record).ok().map(|()| at + RECORD_BYTES)),
            );
            Ok(())
        };
        self.with_task_callback(record, operator)?;
        // Only a whole recording is published, so an abandoned one can never hit.
        let entry = end.get().map(|end| Entry {
            tag,
            start,
            end,
            buffer_lens: [a.len(), b.len()],
            timeout,
        });
        Ok(if entry.is_some_and(|entry| index.push(entry).is_ok()) {
            Cached::Recorded
        } else {
            Cached::Bypassed
        })
    }

    /// Forgets the recording under `tag`, if there is one, and frees its memory.
    pub fn clear_cached(&self, tag: &str) -> Result {
        let mut index = self.context.cache.try_lock().ok_or(Fault::CacheBusy {})?;
        self.evict(&mut index, tag.as_bytes())
    }

    fn replay(&self, entry: &Entry, buffers: &[Local; 2]) -> Result {
        for (range, (&recorded, given)) in (0..).zip(entry.buffer_lens.iter().zip(buffers)) {
            if recorded != given.len() {
                return Err(Fault::CacheMismatch { range, recorded, given: given.len() });
            }
        }
        let memory = Local::new(self.context.cache_memory);
        (entry.start / RECORD_BYTES..entry.end / RECORD_BYTES).try_for_each(|number| {
            let record: Record = memory.load(number * RECORD_BYTES)?;
            self.thread(record.thread)?.push::<8>(|_| record.moved_to(buffers))
        })
    }

    /// Removes an entry and closes the gap.
    fn evict(&self, index: &mut CacheIndex, tag: &[u8]) -> Result {
        let Some(&Entry { start, end, .. }) = index.iter().find(|entry| entry.tag == tag) else {
            return Ok(());
        };
        let (memory, used) =
            (Local::new(self.context.cache_memory), index.last().map_or(end, |entry| entry.end));
        for offset in (0..(used - end) / RECORD_BYTES).map(|number| number * RECORD_BYTES) {
            memory.store(start + offset, memory.load::<Record>(end + offset)?)?;
        }
        index.retain(|entry| entry.tag != tag);
        for entry in index.iter_mut().filter(|entry| entry.start >= end) {
            (entry.start, entry.end) = (entry.start - (end - start), entry.end - (end - start));
        }
        Ok(())
    }
}
