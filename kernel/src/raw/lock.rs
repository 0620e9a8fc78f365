//! A communicator's lock, and the flags that stop it from taking more work.

use bitflags::bitflags;

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU8};

bitflags! {
    /// Why a communicator takes no more work.
    #[derive(Clone, Copy)]
    pub struct Stopped: u8 {
        const FAILED = 1;
        const SUSPENDED = 2;
    }
}

/// A launch takes the lock, and then checks that the communicator has not stopped. An abort stops
/// it, and then waits until it [is drained](Self::is_drained).
#[derive(Default)]
pub struct LaunchLock {
    held: AtomicBool,
    stopped: AtomicU8,
}

/// Releases a [`LaunchLock`] when it is dropped.
pub struct Guard<'a>(&'a LaunchLock);

impl LaunchLock {
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_>> {
        self.held.compare_exchange(false, true, Acquire, Relaxed).ok().map(|_| Guard(self))
    }

    /// Whether somebody held the lock a moment ago. It orders nothing, so it is only for reports.
    pub fn is_locked(&self) -> bool {
        self.held.load(Relaxed)
    }

    /// Releases the lock for a holder that has forgotten its guard.
    ///
    /// # Safety
    /// That holder no longer uses what the lock protects.
    #[inline(always)]
    pub unsafe fn force_unlock(&self) {
        self.held.store(false, Release);
    }

    pub fn stop(&self, reason: Stopped) {
        self.stopped.fetch_or(reason.bits(), Release);
    }

    #[inline(always)]
    pub fn stopped(&self) -> Stopped {
        Stopped::from_bits_retain(self.stopped.load(Acquire))
    }

    /// After [`stop`](Self::stop), whether no launch is at work and every later one will see the
    /// stop.
    ///
    /// It takes the lock for a moment. If it only looked, it and a launch that is starting could
    /// each miss the other's write.
    pub fn is_drained(&self) -> bool {
        self.try_lock().is_some()
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard's owner was the holder.
        unsafe { self.0.force_unlock() };
    }
}
