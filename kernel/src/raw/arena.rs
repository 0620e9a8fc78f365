//! A list in device memory that only the AICPU uses.

use core::cell::Cell;
use core::ops::Range;

use super::memory::flush;
use crate::Local;

/// Items with no gaps between them, up to as many as its memory holds.
pub struct Arena<T> {
    items: *mut T,
    capacity: Cell<usize>,
    len: Cell<usize>,
}

impl<T: Copy> Arena<T> {
    /// # Safety
    /// `memory` is aligned for `T`, outlives the result, and has no other use.
    pub unsafe fn new(memory: Local) -> Self {
        let capacity = Cell::new(memory.len() as usize / size_of::<T>());
        Self { items: memory.address() as *mut T, capacity, len: Cell::new(0) }
    }

    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// Lends some items to `reader`. Meanwhile the arena seems empty and full, so none can change.
    #[inline(always)]
    pub fn with_items<R>(&self, range: Range<usize>, reader: impl FnOnce(&[T]) -> R) -> R {
        let (len, capacity) = (self.len.take(), self.capacity.take());
        let items = match len {
            0 => &[],
            // SAFETY: the items up to `len` have been written, and no push succeeds until the end.
            _ => unsafe { core::slice::from_raw_parts(self.items, len) },
        };
        let result = reader(items.get(range).unwrap_or_default());
        self.len.set(len);
        self.capacity.set(capacity);
        result
    }

    /// Adds an item, and returns whether there was room.
    #[inline(never)]
    pub fn push(&self, item: &T) -> bool {
        let has_room = self.len() < self.capacity.get();
        if has_room {
            let place = self.items.wrapping_add(self.len.replace(self.len() + 1));
            // SAFETY: the place is inside the memory.
            unsafe { place.write(*item) };
            // A line that stayed dirty could be written back after the host has reused the memory.
            flush(place as u64, size_of::<T>() as u64);
        }
        has_room
    }

    /// Keeps only the first `len` items.
    pub fn truncate(&self, len: usize) {
        self.len.set(len.min(self.len()));
    }

    /// Removes some items, and moves the later ones down to close the gap.
    pub fn remove(&self, Range { start, end }: Range<usize>) {
        let len = self.len.replace(start.min(end).min(self.len()));
        // SAFETY: these items have been written, and the pushes stay below the one being read.
        (end..len).for_each(|index| _ = self.push(&unsafe { self.items.add(index).read() }));
    }
}
