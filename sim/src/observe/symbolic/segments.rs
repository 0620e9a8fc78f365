//! A map from ranges of memory to parts of anything that has bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

/// A `T` and a shift. The byte at `address` is the `T`'s byte at the offset `address + shift`.
pub type Placed<T> = (T, u64);

/// Consecutive ranges, each with its contents if it has any. Most copies have only one.
pub type Pieces<T> = SmallVec<[(Range<u64>, Option<Placed<T>>); 1]>;

/// Keyed by each range's start. An entry has the range's end and its contents, which must be
/// cheap to clone.
pub struct Segments<T>(BTreeMap<u64, (u64, Placed<T>)>);

impl<T> Default for Segments<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone + PartialEq> Segments<T> {
    /// Returns the parts of a range that lie in segments, from the last to the first.
    pub fn backwards(
        &self,
        address: u64,
        len: u64,
    ) -> impl Iterator<Item = (Range<u64>, &Placed<T>)> {
        let mut limit = address.saturating_add(len);
        let mut below = self.0.range(..limit);
        std::iter::from_fn(move || {
            let (&start, (end, placed)) = (address < limit).then(|| below.next_back())??;
            let range = start.max(address)..limit.min(*end);
            limit = range.start;
            (!range.is_empty()).then_some((range, placed))
        })
    }

    pub fn overlaps(&self, address: u64, len: u64) -> bool {
        self.backwards(address, len).next().is_some()
    }

    /// Splits a range into pieces that each lie in one segment, or have `None` outside all.
    pub fn pieces(&self, address: u64, len: u64) -> Pieces<T> {
        let (mut pieces, mut limit) = (Pieces::new(), address + len);
        for (range, placed) in self.backwards(address, len) {
            if range.end < limit {
                pieces.push((range.end..limit, None));
            }
            limit = range.start;
            pieces.push((range, Some(placed.clone())));
        }
        if address < limit {
            pieces.push((address..limit, None));
        }
        pieces.reverse();
        pieces
    }

    pub fn clear(&mut self, address: u64, len: u64) {
        let mut limit = address.saturating_add(len);
        while address < limit
            && let Some((&start, (end, placed))) = self.0.range_mut(..limit).next_back()
            && *end > address
        {
            let upper = (*end > limit).then(|| (*end, placed.clone()));
            if start < address {
                *end = address;
            } else {
                self.0.remove(&start);
            }
            self.0.extend(upper.map(|upper| (limit, upper)));
            limit = start;
        }
    }

    pub fn set(&mut self, range: Range<u64>, placed: Placed<T>) {
        if range.is_empty() {
            return;
        }
        let mut below = self.0.range_mut(..range.end).rev();
        // A staging buffer's parts are overwritten again and again, which needs no new segment.
        if let Some((&start, (end, known))) = below.next()
            && (start..*end) == range
            && below.next().is_none_or(|(_, (end, before))| *end < start || *before != placed)
        {
            *known = placed;
            return;
        }
        self.clear(range.start, range.end - range.start);
        // Merging adjacent slices of one message keeps the map small.
        match self.0.range_mut(..range.start).next_back() {
            Some((_, (end, known))) if *end == range.start && *known == placed => *end = range.end,
            _ => _ = self.0.insert(range.start, (range.end, placed)),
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
    /// piece. That gets the piece's range, and each operand with the offset of its first byte,
    /// and returns its result in the same way.
    pub fn combine(
        &mut self,
        (destination, source, len): (u64, u64, u64),
        combine: impl Fn(Range<u64>, [Option<(&T, u64)>; 2]) -> (T, u64),
    ) {
        let distance = source.wrapping_sub(destination);
        for (from, incoming) in self.pieces(source, len) {
            let (start, len) = (from.start.wrapping_sub(distance), from.end - from.start);
            let incoming = incoming.map(|(it, shift)| (it, shift.wrapping_add(distance)));
            for (range, present) in self.pieces(start, len) {
                let operands = [&present, &incoming].map(|placed| {
                    placed.as_ref().map(|(it, shift)| (it, range.start.wrapping_add(*shift)))
                });
                let (combined, offset) = combine(range.clone(), operands);
                self.set(range.clone(), (combined, offset.wrapping_sub(range.start)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_agree_with_a_value_for_each_byte() {
        const BYTES: u64 = 24;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut segments, mut bytes) = (Segments::default(), [None; BYTES as usize]);
        for _ in 0..20_000 {
            let len = random.u64(..8);
            let [to, from] = [(); 2].map(|()| random.u64(..=BYTES - len));
            let (before, input) = (bytes, random.u8(..2));
            let action = random.u8(..4);
            match action {
                0 => segments.clear(to, len),
                1 => segments.copy(to, from, len),
                _ => segments.set(to..to + len, (input, 0)),
            }
            for at in 0..len {
                bytes[(to + at) as usize] = match action {
                    0 => None,
                    1 => before[(from + at) as usize],
                    _ => Some((input, to + at)),
                };
            }
            let found = segments.pieces(from, BYTES - from).into_iter().flat_map(|(range, it)| {
                range.map(move |at| it.map(|(input, shift)| (input, at.wrapping_add(shift))))
            });
            assert_eq!(Vec::from_iter(found), bytes[from as usize..]);
        }
    }
}
