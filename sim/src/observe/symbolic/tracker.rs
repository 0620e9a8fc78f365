//! Tracks the symbolic value of each range of memory.

use std::ops::Range;

use super::recipe::Recipes;
use super::segments::Segments;
use super::value::{Term, Value};
use crate::hw::{AccessKind, Actor, Event, Memory, Observer, Transfer};

#[derive(Default)]
pub struct Tracker {
    values: Segments<Value>,
    /// If the host may read symbolic memory, how to compute the same ranges.
    recipes: Option<Recipes>,
    /// Whether a kernel has loaded from symbolic memory.
    pub was_read: bool,
}

impl Observer for Tracker {
    fn observe(&mut self, event: &Event, memory: &Memory) {
        match *event {
            Event::Accessed {
                actor: Actor::Kernel(_),
                kind: AccessKind::Read | AccessKind::Poll,
                address,
                len,
            } => self.was_read |= self.values.overlaps(address, len),
            Event::Accessed { actor: Actor::Kernel(_), address, len, .. }
            | Event::Stored { address, len, .. }
            | Event::Freed { address, len, .. } => {
                self.values.clear(address, len);
                self.recipes.iter_mut().for_each(|recipes| recipes.clear(address, len));
            }
            Event::Transferred(_, transfer) => self.transfer(memory, transfer),
            _ => {}
        }
    }

    fn elided(&self, address: u64, len: u64) -> Vec<Range<u64>> {
        let mut parts = Vec::from_iter(self.values.backwards(address, len).map(|(part, _)| part));
        parts.reverse();
        parts
    }

    fn supply(&mut self, memory: &Memory, address: u64, bytes: &mut [u8]) -> bool {
        !self.values.overlaps(address, bytes.len() as u64)
            || self.recipes.as_ref().and_then(|it| it.compute(memory, address, bytes)).is_some()
    }
}

impl Tracker {
    /// Makes a tracker that keeps the inputs' real bytes, and computes from them what a host reads.
    pub fn readable() -> Self {
        Self { recipes: Some(Recipes::default()), ..Self::default() }
    }

    /// Makes a range, which is inside an allocation, the input `input` from `offset` on.
    pub fn set_input(&mut self, memory: &Memory, range: Range<u64>, input: u32, offset: u64) {
        let (address, len) = (range.start, range.end - range.start);
        self.recipes.iter_mut().for_each(|recipes| recipes.keep_bytes(memory, address, len));
        let value = Value::new(None, std::iter::once(Term { input, offset: 0, times: 1 }));
        self.values.set(range, (value, offset.wrapping_sub(address)));
    }

    /// Splits a range into the longest runs that each have one value, or `None` where it is not
    /// symbolic. The runs are offsets from the range's start.
    pub fn runs(&self, Range { start, end }: Range<u64>) -> Vec<(Range<u64>, Option<Value>)> {
        let mut runs: Vec<(Range<u64>, Option<Value>)> = Vec::new();
        for (range, placed) in self.values.pieces(start, end - start) {
            let value = placed.map(|(value, shift)| value.shifted(range.start.wrapping_add(shift)));
            match runs.last_mut() {
                Some((last, before))
                    if before.as_ref().map(|it| it.shifted(last.end - last.start)) == value =>
                {
                    last.end = range.end - start
                }
                _ => runs.push((range.start - start..range.end - start, value)),
            }
        }
        runs
    }

    fn transfer(&mut self, memory: &Memory, transfer: Transfer) {
        let Transfer { destination, source, len, reduce } = transfer;
        if !self.values.overlaps(source, len) && !self.values.overlaps(destination, len) {
            return;
        }
        self.recipes.iter_mut().for_each(|recipes| recipes.transfer(memory, transfer));
        let Some(reduction) = reduce else { return self.values.copy(destination, source, len) };
        self.values.combine((destination, source, len), |range, operands| {
            let size = reduction.0.size();
            let aligned = (range.start | range.end) % size == 0
                && operands.iter().flatten().all(|(value, at)| value.is_aligned(*at, size));
            match aligned {
                true => Value::reduce(reduction, operands).rebased(),
                false => (Value::Other("a reduction of parts of elements"), 0),
            }
        });
    }
}
