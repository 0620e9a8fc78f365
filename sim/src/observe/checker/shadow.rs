//! Shadow memory: for each range of an allocation, its last write and the reads since then.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::clock::{Step, VectorClock};

/// The lengths of a write that may be an MC2 commit.
pub const COMMIT_BYTES: RangeInclusive<u64> = 2..=8;

/// The size of a line of the AICPU's cache.
const LINE_BYTES: u64 = 64;

/// One access by one task.
#[derive(Clone)]
pub struct Access {
    pub step: Step,
    pub actor_name: Arc<str>,
    /// The task's number in its queue, or 0 for the host and for a kernel.
    pub task: u64,
    /// Whether the AICPU made it itself.
    pub by_kernel: bool,
    pub source: Option<Arc<str>>,
    pub range: Range<u64>,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.task {
            0 => f.write_str(&self.actor_name),
            task => write!(f, "task {task} of {}", self.actor_name),
        }?;
        self.source.iter().try_for_each(|source| write!(f, " (at {source})"))
    }
}

#[derive(Clone)]
struct Segment {
    end: u64,
    /// `None` if the write was published for anyone to read at any time.
    write: Option<Access>,
    reads: Vec<Access>,
}

/// The shadow of one allocation. A range that was never written has no segment.
#[derive(Default)]
pub struct Shadow {
    segments: BTreeMap<u64, Segment>,
    /// The AICPU's last store to each cache line that it wrote only a part of.
    written_back: BTreeMap<u64, Access>,
    /// The addresses that may be MC2 counters.
    pub counters: BTreeMap<u64, Counter>,
    /// The joined clocks of the hosts that have closed their imports of the allocation.
    pub closed: VectorClock,
}

#[derive(Default)]
pub struct Counter {
    /// Whether an MC2 program has used it, which proves that it is a counter.
    pub confirmed: bool,
    /// Each value that it has risen to since it last fell, with the writer's clock.
    pub raises: Vec<(u16, VectorClock)>,
}

impl Counter {
    /// Returns the clock of the first write that reached `threshold`. Only that write orders a
    /// waiter, however far ahead the writer happens to be in this run.
    pub fn first_to_reach(&self, threshold: u16) -> Option<&VectorClock> {
        let index = self.raises.partition_point(|&(value, _)| value < threshold);
        self.raises.get(index).map(|(_, clock)| clock)
    }
}

impl Shadow {
    fn split_at(&mut self, address: u64) {
        let before = self.segments.range_mut(..address).next_back();
        if let Some((_, segment)) = before.filter(|(_, segment)| segment.end > address) {
            let upper = segment.clone();
            segment.end = address;
            self.segments.insert(address, upper);
        }
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = (&u64, &Segment)> {
        let before = self.segments.range(..range.start).next_back();
        let before = before.filter(|(_, segment)| segment.end > range.start);
        before.into_iter().chain(self.segments.range(range.clone()))
    }

    /// Returns the first address in `range` that was never written.
    pub fn first_unwritten(&self, range: &Range<u64>) -> Option<u64> {
        let mut next = range.start;
        for (&start, segment) in self.overlapping(range) {
            if start > next {
                break;
            }
            next = segment.end;
        }
        (next < range.end).then_some(next)
    }

    /// Finds an earlier write in `range`, or with `with_reads` also a read, that `clock` does not
    /// cover. Returns it with the verb that describes it.
    pub fn first_unordered(
        &self,
        range: &Range<u64>,
        clock: &VectorClock,
        with_reads: bool,
    ) -> Option<(Access, &'static str)> {
        self.overlapping(range).find_map(|(_, segment)| {
            let write = segment.write.iter().map(|write| (write, "writes"));
            let reads = segment.reads.iter().take_while(|_| with_reads).map(|read| (read, "reads"));
            let found = write.chain(reads).find(|(access, _)| !clock.covers(access.step));
            found.map(|(access, verb)| (access.clone(), verb))
        })
    }

    /// The last writes to `range` that `clock` does not cover.
    pub fn unordered_writes(
        &self,
        range: &Range<u64>,
        clock: &VectorClock,
    ) -> impl Iterator<Item = &Access> {
        let writes = self.overlapping(range).filter_map(|(_, segment)| segment.write.as_ref());
        writes.filter(|write| !clock.covers(write.step))
    }

    /// Notes a store that writes its cache lines back whole. Returns a write by something other
    /// than the AICPU to the rest of those lines, if `clock` does not cover it.
    pub fn note_write_back(&mut self, store: &Access, clock: &VectorClock) -> Option<Access> {
        let lines = partial_lines(&store.range);
        self.written_back.extend(lines.clone().map(|line| (line, store.clone())));
        let other = |line| {
            self.unordered_writes(&(line..line + LINE_BYTES), clock)
                .find(|write| !write.by_kernel)
                .cloned()
        };
        lines.filter_map(other).next()
    }

    /// Returns a store of the AICPU to a cache line at either end of `range`, if `clock` does not
    /// cover it.
    pub fn unordered_write_back(&self, range: &Range<u64>, clock: &VectorClock) -> Option<Access> {
        let mut stores = partial_lines(range).filter_map(|line| self.written_back.get(&line));
        stores.find(|store| !clock.covers(store.step)).cloned()
    }

    /// Forgets the reads of `range` by `actor`, which have turned out to be polls.
    pub fn forget_reads(&mut self, range: &Range<u64>, actor: usize) {
        for (_, segment) in self.segments.range_mut(range.clone()) {
            segment.reads.retain(|read| read.step.actor != actor);
        }
    }

    pub fn note_read(&mut self, access: &Access, clock: &VectorClock) {
        self.split_at(access.range.start);
        self.split_at(access.range.end);
        let segments = self.segments.range_mut(access.range.clone());
        for (_, segment) in segments.filter(|(_, segment)| segment.write.is_some()) {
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
        // A possible counter that a larger write covers was ordinary data, so its clocks are
        // dropped.
        let first = range.start + u64::from(COMMIT_BYTES.contains(&(range.end - range.start)));
        self.counters.extract_if(first..range.end, |_, counter| !counter.confirmed).for_each(drop);
    }
}

/// The starts of the cache lines that `range` covers only a part of.
fn partial_lines(range: &Range<u64>) -> impl Iterator<Item = u64> + Clone + use<> {
    let ends = [range.start, range.end].into_iter().filter(|end| !end.is_multiple_of(LINE_BYTES));
    ends.map(|end| end - end % LINE_BYTES)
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
