//! Tracks the symbolic value of each range of memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::value::{Term, Value};
use crate::hw::{AccessKind, Actor, Event, Memory, Observer, Transfer};

/// A value and a shift. The byte at `address` is the value's byte at the offset `address + shift`.
type Placed = (Arc<Value>, u64);

#[derive(Default)]
pub struct Tracker {
    /// The symbolic ranges, keyed by their start. Each has its end and its value.
    segments: BTreeMap<u64, (u64, Placed)>,
    /// Whether a kernel has loaded from symbolic memory.
    pub was_read: bool,
}

impl Observer for Tracker {
    fn observe(&mut self, event: &Event, _: &Memory) {
        match *event {
            Event::Accessed {
                actor: Actor::Kernel(_),
                kind: AccessKind::Read | AccessKind::Poll,
                address,
                len,
            } => self.was_read |= self.overlaps(address, len),
            Event::Accessed { actor: Actor::Kernel(_), address, len, .. }
            | Event::Stored { address, len, .. }
            | Event::Freed { address, len, .. } => self.clear(address, len),
            Event::Transferred(_, transfer) => self.transfer(transfer),
            _ => {}
        }
    }

    fn elided(&self, address: u64, len: u64) -> Vec<Range<u64>> {
        let pieces =
            if self.overlaps(address, len) { self.pieces(address, len) } else { Vec::new() };
        pieces.into_iter().filter_map(|(range, value)| value.map(|_| range)).collect()
    }
}

impl Tracker {
    /// Makes a range the whole of the input `input`.
    pub fn set_input(&mut self, input: u32, address: u64, len: u64) {
        let value = Value::Terms(None, vec![Term { input, offset: 0, times: 1 }]);
        self.set(address..address + len, value.into(), address.wrapping_neg());
    }

    fn overlaps(&self, address: u64, len: u64) -> bool {
        let last = self.segments.range(..address.saturating_add(len)).next_back();
        len > 0 && last.is_some_and(|(_, (end, _))| *end > address)
    }

    /// Splits a range into pieces that each have one value, or `None` where it is not symbolic.
    pub fn pieces(&self, address: u64, len: u64) -> Vec<(Range<u64>, Option<Placed>)> {
        let (mut pieces, mut next, limit) = (Vec::new(), address, address + len);
        let before = self.segments.range(..address).next_back();
        for (&start, (end, placed)) in before.into_iter().chain(self.segments.range(address..limit))
        {
            let range = start.max(next)..limit.min(*end);
            if !range.is_empty() {
                pieces.extend((next < range.start).then_some((next..range.start, None)));
                next = range.end;
                pieces.push((range, Some(placed.clone())));
            }
        }
        pieces.extend((next < limit).then_some((next..limit, None)));
        pieces
    }

    fn clear(&mut self, address: u64, len: u64) {
        if !self.overlaps(address, len) {
            return;
        }
        let range = address..address.saturating_add(len);
        for cut in [range.start, range.end] {
            if let Some((_, (end, placed))) =
                self.segments.range_mut(..cut).next_back().filter(|(_, (end, _))| *end > cut)
            {
                let upper = (std::mem::replace(end, cut), placed.clone());
                self.segments.insert(cut, upper);
            }
        }
        self.segments.extract_if(range, |_, _| true).for_each(drop);
    }

    fn set(&mut self, range: Range<u64>, value: Arc<Value>, shift: u64) {
        if range.is_empty() {
            return;
        }
        self.clear(range.start, range.end - range.start);
        // Merging adjacent slices of one message keeps the map small.
        match self.segments.range_mut(..range.start).next_back() {
            Some((_, (end, (known, at))))
                if (*end, *at) == (range.start, shift) && *known == value =>
            {
                *end = range.end
            }
            _ => _ = self.segments.insert(range.start, (range.end, (value, shift))),
        }
    }

    fn transfer(&mut self, Transfer { destination, source, len, reduce }: Transfer) {
        if !self.overlaps(source, len) && !self.overlaps(destination, len) {
            return;
        }
        let distance = source.wrapping_sub(destination);
        for (from, incoming) in self.pieces(source, len) {
            let (start, len) = (from.start.wrapping_sub(distance), from.end - from.start);
            let incoming = incoming.map(|(value, shift)| (value, shift.wrapping_add(distance)));
            let Some(reduction) = reduce else {
                match incoming {
                    Some((value, shift)) => self.set(start..start + len, value, shift),
                    None => self.clear(start, len),
                }
                continue;
            };
            for (range, present) in self.pieces(start, len) {
                let operands = [&present, &incoming].map(|placed| {
                    placed
                        .as_ref()
                        .map(|(value, shift)| (&**value, range.start.wrapping_add(*shift)))
                });
                let size = reduction.0.size();
                let aligned = (range.start | range.end) % size == 0
                    && operands.iter().flatten().all(|(value, at)| value.is_aligned(*at, size));
                let value = match aligned {
                    true => Value::reduce(reduction, operands),
                    false => Value::Other("a reduction of parts of elements"),
                };
                self.set(range.clone(), value.into(), range.start.wrapping_neg());
            }
        }
    }
}
