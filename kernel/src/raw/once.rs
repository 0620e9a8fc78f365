//! A cell that is written once and read without a lock.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

/// A value that one control launch sets while operations may be reading. All zeros is an empty
/// cell. `OnceCell` has no such layout or ordering, and `spin::Once` can panic.
pub struct WriteOnce<T> {
    is_set: AtomicBool,
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> WriteOnce<T> {
    pub const fn empty() -> Self {
        Self { is_set: AtomicBool::new(false), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the value is written before the flag is set, and never again.
        self.is_set.load(Acquire).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    /// Sets the value, or returns `None` if it is set already.
    pub fn set(&self, value: T) -> Option<()> {
        self.get().is_none().then(|| {
            // SAFETY: nobody reads the value before the flag is set, and only control launches
            // write, which run one at a time.
            unsafe { self.value.get().write(MaybeUninit::new(value)) };
            self.is_set.store(true, Release);
        })
    }
}
