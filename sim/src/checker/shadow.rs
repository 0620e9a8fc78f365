//! The last write and the reads since, for each range of one allocation.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::clock::{Step, VectorClock};

/// The lengths of a write that may be an MC2 commit.
pub const COMMIT_BYTES: RangeInclusive<u64> = 2..=8;

/// One access by one task.
#[derive(Clone)]
pub struct Access {
    pub step: Step,
    pub actor_name: Arc<str>,
    /// The task's number in its queue; 0 for the host.
    pub task: u64,
    pub source: Option<Arc<str>>,
    pub range: Range<u64>,
}

#[derive(Clone)]
struct Segment {
    end: u64,
    /// `None` if it was published for anyone to read at any time.
    write: Option<Access>,
    reads: Vec<Access>,
}

/// Ranges that were never written have no segment.
#[derive(Default)]
pub struct Shadow {
    segments: BTreeMap<u64, Segment>,
    /// For each address that may be an MC2 counter, who raised it to each value since it last fell.
    pub counters: BTreeMap<u64, Counter>,
    /// What the hosts that have closed their imports of it knew then.
    pub closed: VectorClock,
}

#[derive(Default)]
pub struct Counter {
    /// Whether an MC2 program has used it, which proves that it is one.
    pub confirmed: bool,
    pub raises: Vec<(u16, VectorClock)>,
}

/// What an access ran into.
pub enum Clash {
    Write(Access),
    Read(Access),
    Unwritten(u64),
}

impl Shadow {
    fn split_at(&mut self, address: u64) {
        if let Some((_, segment)) = self
            .segments
            .range_mut(..address)
            .next_back()
            .filter(|(_, segment)| segment.end > address)
        {
            let upper = segment.clone();
            segment.end = address;
            self.segments.insert(address, upper);
        }
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = (&u64, &Segment)> {
        let before = self
            .segments
            .range(..range.start)
            .next_back()
            .filter(|(_, segment)| segment.end > range.start);
        before.into_iter().chain(self.segments.range(range.clone()))
    }

    pub fn first_unwritten(&self, range: &Range<u64>) -> Option<Clash> {
        let mut next = range.start;
        for (&start, segment) in self.overlapping(range) {
            if start > next {
                break;
            }
            next = segment.end;
        }
        (next < range.end).then_some(Clash::Unwritten(next))
    }

    /// An earlier access in `range` that `clock` does not cover.
    pub fn first_unordered(
        &self,
        range: &Range<u64>,
        clock: &VectorClock,
        with_reads: bool,
    ) -> Option<Clash> {
        let unordered = |access: &&Access| !clock.covers(access.step);
        self.overlapping(range).find_map(|(_, segment)| {
            let read = || {
                segment
                    .reads
                    .iter()
                    .filter(|_| with_reads)
                    .find(unordered)
                    .cloned()
                    .map(Clash::Read)
            };
            segment.write.iter().find(unordered).cloned().map(Clash::Write).or_else(read)
        })
    }

    pub fn note_read(&mut self, access: &Access, clock: &VectorClock) {
        self.split_at(access.range.start);
        self.split_at(access.range.end);
        for (_, segment) in self
            .segments
            .range_mut(access.range.clone())
            .filter(|(_, segment)| segment.write.is_some())
        {
            // Whatever is ordered after this read is also ordered after those that it covers.
            segment.reads.retain(|read| !clock.covers(read.step));
            segment.reads.push(access.clone());
        }
    }

    pub fn note_write(&mut self, range: &Range<u64>, write: Option<Access>) {
        self.split_at(range.start);
        self.split_at(range.end);
        self.segments.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.segments.insert(range.start, Segment { end: range.end, write, reads: Vec::new() });
        // What is overwritten as part of something else was data, and its clocks can go.
        let first = range.start + u64::from(COMMIT_BYTES.contains(&(range.end - range.start)));
        self.counters.extract_if(first..range.end, |_, counter| !counter.confirmed).for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_possible_counter_is_forgotten_once_other_data_covers_it() {
        let mut shadow = Shadow::default();
        let counter = |confirmed| Counter { confirmed, raises: Vec::new() };
        shadow.counters.extend([0, 8, 10, 32, 64].map(|at| (at, counter(at == 32))));
        let mut left_after = |range| {
            shadow.note_write(&range, None);
            Vec::from_iter(shadow.counters.keys().copied())
        };
        assert_eq!(left_after(8..16), [0, 8, 32, 64]);
        assert_eq!(left_after(0..64), [32, 64]);
    }
}
