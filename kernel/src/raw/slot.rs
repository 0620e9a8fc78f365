//! How code that gets no context, the logger and the panic handler, finds its launch.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use aicpu_shared::status::LOG_FRAME_BYTES;
use spin::mutex::SpinMutex;

use super::context::Context;
use super::platform::pthread_self;

/// More than any device has AICPU cores.
pub const SLOT_COUNT: usize = 32;

/// The launch that a worker is running.
pub struct Slot {
    worker: AtomicUsize,
    context: AtomicPtr<Context>,
    /// The log frame being written. `None` between frames and after an overflow.
    pub frame: SpinMutex<Option<heapless::Vec<u8, LOG_FRAME_BYTES>>>,
    /// While a user's function runs, where a panic lands.
    #[cfg(feature = "catch-panics")]
    pub landing: super::panic::Landing,
}

static SLOTS: [Slot; SLOT_COUNT] = [const {
    Slot {
        worker: AtomicUsize::new(0),
        context: AtomicPtr::new(ptr::null_mut()),
        frame: SpinMutex::new(None),
        #[cfg(feature = "catch-panics")]
        landing: super::panic::Landing::new(),
    }
}; _];

/// Runs a launch of `context` in a slot, if one is free.
#[inline(always)]
pub fn scope<T>(context: &Context, launch: impl FnOnce() -> T) -> T {
    let worker = pthread_self();
    let slot =
        SLOTS.iter().find(|slot| slot.worker.compare_exchange(0, worker, Acquire, Relaxed).is_ok());
    if let Some(slot) = slot {
        slot.context.store(ptr::from_ref(context).cast_mut(), Relaxed);
    }
    let result = launch();
    if let Some(slot) = slot {
        slot.worker.store(0, Release);
    }
    result
}

/// Runs `action` on this worker's slot and its launch's context, if it has one.
pub fn with_own<T>(action: impl FnOnce(&Slot, &Context) -> Option<T>) -> Option<T> {
    let worker = pthread_self();
    let slot = SLOTS.iter().find(|slot| slot.worker.load(Relaxed) == worker)?;
    // SAFETY: this worker is inside `scope`, which borrows the context.
    action(slot, unsafe { slot.context.load(Relaxed).as_ref() }?)
}
