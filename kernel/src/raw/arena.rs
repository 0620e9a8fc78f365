//! A list in device memory that only the AICPU uses.

use core::cell::Cell;
use core::ops::Range;

use super::memory::flush;
use crate::Local;

/// Items with no gaps between them, up to as many as its memory holds.
pub struct Arena<T> {
    items: *mut T,
    capacity: usize,
    len: Cell<usize>,
}

impl<T: Copy> Arena<T> {
    /// # Safety
    /// `memory` is aligned for `T`, outlives the result, and has no other use.
    pub unsafe fn new(memory: Local) -> Self {
        let capacity = memory.len() as usize / size_of::<T>();
        Self { items: memory.address() as *mut T, capacity, len: Cell::new(0) }
    }

    pub fn len(&self) -> usize {
        self.len.get()
    }

    pub fn get(&self, index: usize) -> Option<T> {
        // SAFETY: the items up to `len` have been written.
        (index < self.len()).then(|| unsafe { self.items.add(index).read() })
    }

    /// Adds an item, and returns whether there was room.
    pub fn push(&self, item: T) -> bool {
        let has_room = self.len() < self.capacity;
        if has_room {
            let place = self.items.wrapping_add(self.len.replace(self.len() + 1));
            // SAFETY: the place is inside the memory.
            unsafe { place.write(item) };
            // A line that stayed dirty could be written back after the host has reused the memory.
            flush(place as u64, size_of::<T>() as u64);
        }
        has_room
    }

    /// Removes some items, and moves the later ones down to close the gap.
    pub fn remove(&self, Range { start, end }: Range<usize>) {
        let len = self.len.replace(start.min(end).min(self.len()));
        // SAFETY: these items have been written, and the pushes stay below the one being read.
        (end..len).for_each(|index| _ = self.push(unsafe { self.items.add(index).read() }));
    }
}
