//! Identifies the host thread that makes a call, which may be in another process.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

static NEXT_THREAD: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CURRENT: Cell<Caller> =
        Cell::new(Caller { process: None, thread: NEXT_THREAD.fetch_add(1, Ordering::Relaxed) });
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller {
    /// `None` is this process.
    pub process: Option<u32>,
    pub thread: u64,
}

impl Caller {
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Makes this thread's next calls count as the caller's.
    pub fn impersonate(self) {
        CURRENT.set(self);
    }
}
