//! A hold on a communicator's lock that lasts across calls, and can be revoked between them.

use super::atomic::AtomicUsize;
use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::lock::{Guard, LaunchLock};
use super::platform::{thread_pointer, try_exchange};

/// The holder is inside a call, so the lease cannot be revoked.
const IN_CALL: usize = 1;
/// The holder's next call must not take the fast path.
const SLOW_NEXT: usize = 2;
/// The holder has made no call since [`Lease::mark_idle`].
const IDLE: usize = 4;

/// Says which worker holds the lock. Only a worker that is inside a call may touch what the lock
/// protects.
///
/// The word is 0, or the holder's thread pointer with the flags in its low bits.
#[derive(Default)]
#[repr(transparent)]
pub struct Lease(AtomicUsize);

impl Lease {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline(always)]
    fn change(&self, from: usize, to: usize) -> bool {
        self.0.compare_exchange(from, to, Acquire, Relaxed).is_ok()
    }

    /// Turns `guard` into a lease for this worker, and starts its first call.
    pub fn grant(&self, guard: Guard) {
        self.0.store(thread_pointer() + IN_CALL, Release);
        core::mem::forget(guard);
    }

    /// Starts a call, if this worker holds the lease and no flag is set.
    #[inline(always)]
    pub fn enter_fast(&self) -> bool {
        let worker = thread_pointer();
        self.change(worker, worker + IN_CALL)
    }

    /// Runs `call` as a whole call, if [`enter_fast`](Self::enter_fast) would start one. It may also
    /// return `None` for no reason.
    #[inline(always)]
    pub fn call_fast<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let worker = thread_pointer();
        let word = try_exchange(&self.0, worker, worker + IN_CALL)?;
        let result = call();
        self.0.store(word, Release);
        Some(result)
    }

    /// Starts a call, if this worker holds the lease.
    pub fn enter(&self) -> bool {
        let worker = thread_pointer();
        let own = |word| (word & !(SLOW_NEXT | IDLE) == worker).then_some(worker + IN_CALL);
        self.0.fetch_update(Acquire, Relaxed, own).is_ok()
    }

    /// Ends this worker's call and keeps the lease. Unless `fast_next`, only [`enter`](Self::enter)
    /// can start its next call.
    #[inline(always)]
    pub fn leave(&self, fast_next: bool) {
        self.0.store(thread_pointer() + if fast_next { 0 } else { SLOW_NEXT }, Release);
    }

    /// Ends this worker's call, and releases the lock.
    ///
    /// # Safety
    /// This worker is inside a call, and the lease was granted from a guard of `lock`.
    pub unsafe fn end(&self, lock: &LaunchLock) {
        self.0.store(0, Release);
        // SAFETY: `grant` forgot the guard, and this worker has finished.
        unsafe { lock.force_unlock() };
    }

    /// The word, if a worker holds the lease and is between calls.
    fn between_calls(&self) -> Option<usize> {
        Some(self.0.load(Relaxed)).filter(|&word| word != 0 && word & IN_CALL == 0)
    }

    /// Releases the lock if a worker holds the lease and is between calls.
    ///
    /// # Safety
    /// Every lease is granted from a guard of `lock`.
    pub unsafe fn revoke(&self, lock: &LaunchLock) {
        if self.between_calls().is_some_and(|word| self.change(word, 0)) {
            // SAFETY: `grant` forgot the guard, and the holder's next call finds the lease gone.
            unsafe { lock.force_unlock() };
        }
    }

    /// Marks a holder that is between calls, until its next call. Returns whether the mark is new.
    pub fn mark_idle(&self) -> bool {
        self.between_calls().is_some_and(|word| word & IDLE == 0 && self.change(word, word | IDLE))
    }

    /// If the holder is still marked as idle, runs `action` as if inside one of its calls.
    pub fn if_idle(&self, action: impl FnOnce()) {
        let idle = self.between_calls().filter(|word| word & IDLE != 0);
        if let Some(word) = idle.filter(|&word| self.change(word, word | IN_CALL)) {
            action();
            self.0.store(word, Release);
        }
    }
}
