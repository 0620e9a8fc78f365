//! The task cache, which decides what is recorded and finds the recordings again.
//!
//! A kernel names its recordings with tags. The built-in collectives use the room that those leave
//! for calls that repeat, and lose it whenever a tag is recorded or cleared.

use spin::mutex::SpinMutex;

use super::record::{Record, Site, overlaps};
use super::recording::{Recording, Records};
use crate::raw::arena::Arena;
use crate::{Fault, Local, Result, Timeout};

const MAX_TAG_BYTES: usize = 64;
const MAX_TAGS: usize = 128;
const MAX_CALLS: usize = 64;
/// The size of the largest element that the copy engine reduces.
const ALIGNMENT: u64 = 4;

/// In the cache's memory the tags' records come first, in this order, and then those of the calls.
struct Index {
    tagged: heapless::Vec<Tagged, MAX_TAGS>,
    calls: heapless::Vec<(Call, History), MAX_CALLS>,
}

impl Index {
    /// Only whole recordings are listed, so any records from here on were abandoned.
    fn end_of_records(&self) -> usize {
        let of_calls = self.calls.iter().filter_map(|(_, history)| history.recording());
        let all = of_calls.chain(self.tagged.last().map(|tagged| &tagged.recording));
        all.fold(0, |end, recording| end.max(recording.records.end))
    }
}

struct Tagged {
    tag: heapless::Vec<u8, MAX_TAG_BYTES>,
    recording: Recording,
    buffer_lens: [u64; 2],
    /// The notify timeout, which is part of the recorded waits.
    timeout: Timeout,
}

/// All that the tasks of a built-in operator depend on, except where its buffers are.
#[derive(PartialEq, Eq)]
struct Call {
    buffer_lens: [u64; 2],
    arguments: [u64; 4],
    /// If the buffers overlap, how far the second starts after the first.
    overlap: Option<u64>,
    misalignments: [u8; 2],
    timeout: Timeout,
}

/// What has become of a [`Call`]. Recording takes time, so it waits for the second such call.
enum History {
    SeenOnce,
    Recorded(Recording),
    TooLarge,
}

impl History {
    fn recording(&self) -> Option<&Recording> {
        if let Self::Recorded(recording) = self { Some(recording) } else { None }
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
    /// It ran the operator and recorded nothing, because the cache is full, the buffers overlap,
    /// a copy is only partly inside one of them, or the transport is the hosted one.
    Bypassed,
}

/// A communicator's recordings.
pub struct TaskCache {
    records: Records,
    /// Locked while an operator is being recorded, which must not use the cache itself.
    index: SpinMutex<Index>,
}

impl TaskCache {
    pub const fn new(arena: Arena<Record>) -> Self {
        let index = Index { tagged: heapless::Vec::new(), calls: heapless::Vec::new() };
        Self {
            records: Records { arena, has_dispatched: core::cell::Cell::new(false) },
            index: SpinMutex::new(index),
        }
    }

    /// Makes a recording that is under way dispatch at this point.
    pub fn note_dispatch(&self) {
        self.records.has_dispatched.set(true);
    }

    /// See [`Launch::cached`](crate::Launch::cached).
    pub fn run(
        &self,
        site: &Site,
        tag: &str,
        operator: &mut dyn FnMut() -> Result,
    ) -> Result<Cached> {
        let too_long = Fault::TagTooLong { len: tag.len() as u64, limit: MAX_TAG_BYTES as u64 };
        let tag = heapless::Vec::from_slice(tag.as_bytes()).map_err(|_| too_long)?;
        let mut index = self.index.try_lock().ok_or(Fault::CacheBusy {})?;
        if overlap(site).is_some() {
            // A replay could not tell which buffer an address in both should move with.
            return operator().map(|()| Cached::Bypassed);
        }
        let (buffer_lens, timeout) = (site.movable.map(Local::len), timeout(site));
        if let Some(found) = index.tagged.iter().find(|it| it.tag == tag && it.timeout == timeout) {
            for (range, (recorded, given)) in
                (0..).zip(found.buffer_lens.into_iter().zip(buffer_lens))
            {
                if recorded != given {
                    return Err(Fault::CacheMismatch { range, recorded, given });
                }
            }
            if self.records.replay(site, &found.recording)? {
                return Ok(Cached::Replayed);
            }
        }
        self.evict(&mut index, &tag);
        let recording = self.records.record(site, index.end_of_records(), operator)?;
        let tagged = recording.map(|recording| Tagged { tag, recording, buffer_lens, timeout });
        let is_kept = tagged.is_some_and(|tagged| index.tagged.push(tagged).is_ok());
        Ok(if is_kept { Cached::Recorded } else { Cached::Bypassed })
    }

    /// See [`Launch::cached_if_repeated`](crate::Launch::cached_if_repeated).
    #[inline(always)]
    pub fn run_call(
        &self,
        site: &Site,
        arguments: [u64; 4],
        operator: &mut dyn FnMut() -> Result,
    ) -> Result {
        let call = Call {
            buffer_lens: site.movable.map(Local::len),
            arguments,
            overlap: overlap(site),
            misalignments: site.movable.map(|buffer| (buffer.address() % ALIGNMENT) as u8),
            timeout: timeout(site),
        };
        let mut index = self.index.try_lock().ok_or(Fault::CacheBusy {})?;
        let place = index.calls.iter().position(|(known, _)| *known == call);
        match place.and_then(|place| Some((place, &index.calls.get(place)?.1))) {
            Some((_, History::Recorded(recording))) if self.records.replay(site, recording)? => {
                Ok(())
            }
            Some((place, History::SeenOnce)) => {
                let recording = self.records.record(site, index.end_of_records(), operator)?;
                if let Some((_, history)) = index.calls.get_mut(place) {
                    *history = recording.map_or(History::TooLarge, History::Recorded);
                }
                Ok(())
            }
            Some(_) => operator(),
            None => {
                if index.calls.is_full() {
                    index.calls.retain(|(_, history)| history.recording().is_some());
                }
                _ = index.calls.push((call, History::SeenOnce));
                operator()
            }
        }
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
            index.tagged.clear();
            index.calls.clear();
        }
    }

    /// Removes the calls and the recording under `tag`, and moves later records down to close the gap.
    fn evict(&self, index: &mut Index, tag: &[u8]) {
        index.calls.clear();
        self.records.arena.truncate(index.end_of_records());
        let Some(found) = index.tagged.iter().find(|it| it.tag == tag) else { return };
        let gap = found.recording.records.clone();
        self.records.arena.remove(gap.clone());
        index.tagged.retain(|it| it.tag != tag);
        let all = index.tagged.iter_mut().map(|it| &mut it.recording.records);
        for records in all.filter(|records| records.start >= gap.end) {
            *records = records.start - gap.len()..records.end - gap.len();
        }
    }
}

/// See [`Call::overlap`].
#[inline(always)]
fn overlap(&Site { movable: [first, second], .. }: &Site) -> Option<u64> {
    overlaps(first, second.address(), second.len())
        .then(|| second.address().wrapping_sub(first.address()))
}

fn timeout(site: &Site) -> Timeout {
    Timeout::from_wire(site.batch.notify_timeout.get().seconds())
}
