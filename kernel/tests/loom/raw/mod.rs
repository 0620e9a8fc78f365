//! The kernel's own files, and stand-ins for the rest of its `raw` folder.
#![allow(dead_code, reason = "the kernel uses more of its files than the tests do")]

pub mod driver;
#[path = "../../../src/raw/lease.rs"]
pub mod lease;
#[path = "../../../src/raw/lock.rs"]
pub mod lock;
#[path = "../../../src/raw/ring.rs"]
pub mod ring;
#[path = "../../../src/raw/slot.rs"]
pub mod slot;

mod atomic {
    use std::sync::OnceLock;

    pub use loom::sync::atomic::{AtomicBool, AtomicU8, Ordering};

    /// Loom's atomic, with the `const` constructor that a static needs.
    pub struct AtomicUsize(usize, OnceLock<loom::sync::atomic::AtomicUsize>);

    impl AtomicUsize {
        pub const fn new(value: usize) -> Self {
            Self(value, OnceLock::new())
        }
    }

    impl Default for AtomicUsize {
        fn default() -> Self {
            Self(0, OnceLock::from(loom::sync::atomic::AtomicUsize::new(0)))
        }
    }

    impl std::ops::Deref for AtomicUsize {
        type Target = loom::sync::atomic::AtomicUsize;

        fn deref(&self) -> &Self::Target {
            self.1.get_or_init(|| self.0.into())
        }
    }
}

mod platform {
    use loom::sync::atomic::{Ordering, fence};

    loom::thread_local!(static IDENTITY: Box<u64> = Box::new(0));

    pub fn thread_pointer() -> usize {
        IDENTITY.with(|identity| std::ptr::from_ref(&**identity).addr())
    }

    pub fn try_exchange(
        word: &super::atomic::AtomicUsize,
        from: usize,
        to: usize,
    ) -> Option<usize> {
        word.compare_exchange(from, to, Ordering::Acquire, Ordering::Relaxed).ok()
    }

    pub fn store_barrier() {
        fence(Ordering::Release);
    }
}
