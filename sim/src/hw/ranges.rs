//! A map from disjoint ranges of addresses, made for frequent look-ups and rare changes.

use std::cell::Cell;
use std::ops::Range;

pub struct Ranges<T> {
    /// The ranges' starts, highest first. New mappings mostly lie below the old, and so go last.
    starts: Vec<u64>,
    /// Each range's end and its value, in the same order.
    entries: Vec<(u64, T)>,
    /// The last two ranges that were found. A copy looks up both of its ends several times.
    recent: [Cell<Found>; 2],
}

#[derive(Clone, Copy, Default)]
struct Found {
    start: u64,
    end: u64,
    index: usize,
}

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self { starts: Vec::new(), entries: Vec::new(), recent: Default::default() }
    }
}

impl<T> Ranges<T> {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Returns the values, from the lowest range up.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().rev().map(|(_, value)| value)
    }

    pub fn insert(&mut self, range: Range<u64>, value: T) {
        let index = self.search(range.start);
        self.starts.insert(index, range.start);
        self.entries.insert(index, (range.end, value));
        self.recent = Default::default();
    }

    /// Removes the range that begins at `start`.
    pub fn remove(&mut self, start: u64) -> Option<T> {
        let index = Some(self.search(start)).filter(|&at| self.starts.get(at) == Some(&start))?;
        self.starts.remove(index);
        self.recent = Default::default();
        Some(self.entries.remove(index).1)
    }

    /// Finds the value whose range holds all of the `len` bytes at `address`.
    #[inline]
    pub fn get(&self, address: u64, len: u64) -> Option<&T> {
        self.index_of(address, len).map(|index| &self.entries[index].1)
    }

    pub fn get_mut(&mut self, address: u64, len: u64) -> Option<&mut T> {
        self.index_of(address, len).map(|index| &mut self.entries[index].1)
    }

    #[inline]
    fn index_of(&self, address: u64, len: u64) -> Option<usize> {
        let holds = |found: &Found| found.start <= address && address < found.end;
        let found = match [self.recent[0].get(), self.recent[1].get()] {
            [last, _] if holds(&last) => last,
            [_, before] if holds(&before) => before,
            _ => self.find_and_remember(address)?,
        };
        (address.checked_add(len)? <= found.end).then_some(found.index)
    }

    fn find_and_remember(&self, address: u64) -> Option<Found> {
        let index = self.search(address);
        let found = Found { start: *self.starts.get(index)?, end: self.entries[index].0, index };
        self.recent[1].set(self.recent[0].replace(found));
        Some(found)
    }

    /// Returns the index of the highest range that starts at or below `address`.
    fn search(&self, address: u64) -> usize {
        self.starts.partition_point(|&start| start > address)
    }
}
