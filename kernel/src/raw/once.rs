//! A cell that is written once and read without a lock.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::panic::RefUnwindSafe;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: u8 = 0;
const SET: u8 = 1;
const BEING_SET: u8 = 2;

/// A value that one control launch sets while operations may be reading. All zeros is an empty
/// cell. `OnceCell` has no such layout or ordering, and `spin::Once` can panic.
pub struct WriteOnce<T> {
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: only one caller of `set` writes the value, and readers see it only once it is whole.
unsafe impl<T: Send + Sync> Sync for WriteOnce<T> {}
impl<T: RefUnwindSafe> RefUnwindSafe for WriteOnce<T> {}

impl<T> WriteOnce<T> {
    pub const fn empty() -> Self {
        Self { state: AtomicU8::new(EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the value is written before the state becomes `SET`, and never again.
        (self.state.load(Acquire) == SET).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    /// Sets the value, or returns `None` if another call has set it or is doing so.
    pub fn set(&self, value: T) -> Option<()> {
        self.state.compare_exchange(EMPTY, BEING_SET, Relaxed, Relaxed).ok()?;
        // SAFETY: only one call leaves `EMPTY`, and nobody reads the value before `SET`.
        unsafe { self.value.get().write(MaybeUninit::new(value)) };
        self.state.store(SET, Release);
        Some(())
    }
}
