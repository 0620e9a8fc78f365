//! A stand-in for thread-local variables, which a kernel library cannot have.

use super::atomic::AtomicUsize;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::platform::thread_pointer;

/// A value that belongs to one worker at a time.
pub struct Slot<T> {
    owner: AtomicUsize,
    pub value: T,
}

impl<T> Slot<T> {
    pub const fn new(value: T) -> Self {
        Self { owner: AtomicUsize::new(0), value }
    }

    /// The slot that the calling worker has claimed.
    pub fn own(slots: &[Self]) -> Option<&Self> {
        let worker = thread_pointer();
        slots.iter().find(|slot| slot.owner.load(Relaxed) == worker)
    }

    /// Claims a free slot for the calling worker.
    #[inline(always)]
    pub fn claim(slots: &[Self]) -> Option<&Self> {
        let worker = thread_pointer();
        slots.iter().find(|slot| slot.owner.compare_exchange(0, worker, Acquire, Relaxed).is_ok())
    }

    /// Whether another worker has the slot. If not, all that its last owner did is visible.
    pub fn is_anothers(&self) -> bool {
        ![0, thread_pointer()].contains(&self.owner.load(Acquire))
    }

    pub fn release(&self) {
        self.owner.store(0, Release);
    }
}
