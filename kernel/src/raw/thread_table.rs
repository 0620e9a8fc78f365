//! A communicator's threads, found by id.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use aicpu_shared::control::{OpenThread, THREAD_SLOTS};

use super::driver::LocalDevice;
use super::thread_state::ThreadState;
use crate::{Fault, Generation, Result, ThreadId};

/// Operations and polls read this table while a control launch may be adding to it.
pub struct ThreadTable {
    slots_used: AtomicUsize,
    slots: [AtomicPtr<ThreadState>; THREAD_SLOTS],
}

impl ThreadTable {
    pub const fn new() -> Self {
        Self {
            slots_used: AtomicUsize::new(0),
            slots: [const { AtomicPtr::new(ptr::null_mut()) }; _],
        }
    }

    #[inline(always)]
    pub fn at(&self, slot: usize) -> Option<&ThreadState> {
        // SAFETY: the callers of `open` and `close` promise that no such reference is in use when
        // a state is moved or removed.
        unsafe { self.slots.get(slot)?.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn get(&self, id: ThreadId) -> Result<&ThreadState> {
        self.at(id.slot())
            .filter(|found| found.id == id)
            .ok_or(Fault::NoSuchThread { handle: id.0 })
    }

    pub fn all(&self) -> impl Iterator<Item = &ThreadState> {
        (0..self.slots_used.load(Acquire)).filter_map(|slot| self.at(slot))
    }

    /// The threads that have rings.
    pub fn with_queues(&self) -> impl Iterator<Item = &ThreadState> {
        self.all().filter(|thread| thread.has_queue())
    }

    /// Adds a thread, or moves the one that is in its slot.
    ///
    /// # Safety
    /// The addresses in `args` are live. If the slot is in use, nobody holds a reference into it.
    pub unsafe fn open(&self, device: (LocalDevice, Generation), args: &OpenThread) -> Result {
        let index = args.id.slot();
        let slot = self.slots.get(index).ok_or(Fault::NoSuchThread { handle: args.id.0 })?;
        // SAFETY: the caller's promise; and the store drops the pointer to the previous state.
        slot.store(unsafe { ThreadState::build(device, args, self.at(index)) }?, Release);
        self.slots_used.fetch_max(index + 1, Release);
        Ok(())
    }

    /// Removes a thread, if it is there.
    ///
    /// # Safety
    /// Nobody holds a reference to its state, which the host may free next.
    pub unsafe fn close(&self, id: ThreadId) {
        if let (Ok(_), Some(slot)) = (self.get(id), self.slots.get(id.slot())) {
            slot.store(ptr::null_mut(), Release);
        }
    }
}
