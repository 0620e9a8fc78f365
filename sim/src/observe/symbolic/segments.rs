//! A map from ranges of memory to parts of anything that has bytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A `T` and a shift. The byte at `address` is the `T`'s byte at the offset `address + shift`.
pub type Placed<T> = (Arc<T>, u64);

/// Keyed by each range's start. An entry has the range's end and its contents.
pub struct Segments<T>(BTreeMap<u64, (u64, Placed<T>)>);

impl<T> Default for Segments<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> Segments<T> {
    pub fn overlaps(&self, address: u64, len: u64) -> bool {
        let last = self.0.range(..address.saturating_add(len)).next_back();
        len > 0 && last.is_some_and(|(_, (end, _))| *end > address)
    }

    /// Splits a range into pieces that each lie in one segment, or have `None` outside all.
    pub fn pieces(&self, address: u64, len: u64) -> Vec<(Range<u64>, Option<Placed<T>>)> {
        let (mut pieces, mut next, limit) = (Vec::new(), address, address + len);
        let before = self.0.range(..address).next_back();
        for (&start, (end, placed)) in before.into_iter().chain(self.0.range(address..limit)) {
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

    pub fn clear(&mut self, address: u64, len: u64) {
        if !self.overlaps(address, len) {
            return;
        }
        let range = address..address.saturating_add(len);
        for cut in [range.start, range.end] {
            if let Some((_, (end, placed))) =
                self.0.range_mut(..cut).next_back().filter(|(_, (end, _))| *end > cut)
            {
                let upper = (std::mem::replace(end, cut), placed.clone());
                self.0.insert(cut, upper);
            }
        }
        self.0.extract_if(range, |_, _| true).for_each(drop);
    }

    pub fn set(&mut self, range: Range<u64>, (contents, shift): Placed<T>) {
        if range.is_empty() {
            return;
        }
        self.clear(range.start, range.end - range.start);
        // Merging adjacent slices of one message keeps the map small.
        match self.0.range_mut(..range.start).next_back() {
            Some((_, (end, (known, at))))
                if (*end, *at) == (range.start, shift) && *known == contents =>
            {
                *end = range.end
            }
            _ => _ = self.0.insert(range.start, (range.end, (contents, shift))),
        }
    }

    pub fn copy(&mut self, destination: u64, source: u64, len: u64) {
        let distance = source.wrapping_sub(destination);
        for (from, incoming) in self.pieces(source, len) {
            let (start, len) = (from.start.wrapping_sub(distance), from.end - from.start);
            match incoming {
                Some((it, shift)) => {
                    self.set(start..start + len, (it, shift.wrapping_add(distance)))
                }
                None => self.clear(start, len),
            }
        }
    }

    /// Replaces each piece of the destination with what `combine` makes of it and of the source's
    /// piece. That gets the piece's range, and each operand with the offset of its first byte.
    pub fn combine(
        &mut self,
        (destination, source, len): (u64, u64, u64),
        combine: impl Fn(Range<u64>, [Option<(&Arc<T>, u64)>; 2]) -> T,
    ) {
        let distance = source.wrapping_sub(destination);
        for (from, incoming) in self.pieces(source, len) {
            let (start, len) = (from.start.wrapping_sub(distance), from.end - from.start);
            let incoming = incoming.map(|(it, shift)| (it, shift.wrapping_add(distance)));
            for (range, present) in self.pieces(start, len) {
                let operands = [&present, &incoming].map(|placed| {
                    placed.as_ref().map(|(it, shift)| (it, range.start.wrapping_add(*shift)))
                });
                let combined = combine(range.clone(), operands);
                self.set(range.clone(), (combined.into(), range.start.wrapping_neg()));
            }
        }
    }
}
