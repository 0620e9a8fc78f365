//! Time, and blocking in a way that a virtual clock can see.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A virtual clock may jump only while every participant is blocked in its runtime, so threads
/// announce themselves and wait for each other through this.
pub trait Clock: Send + Sync {
    /// Time since some fixed moment.
    fn now(&self) -> Duration;
    /// Whether it is the virtual NPU's, also behind the C libraries.
    fn is_virtual(&self) -> bool {
        true
    }
    /// Blocks until `token` is unparked, or for `limit`. An earlier unpark is remembered.
    fn park(&self, token: u64, limit: Option<Duration>);
    /// Wakes the thread that parks on `token`.
    fn unpark(&self, token: u64);

    /// Announces a thread that is about to start, and gives its number.
    fn enrol(&self) -> u64 {
        0
    }
    /// Called by that thread, first.
    fn enter(&self, _participant: u64) {}
    /// Called by that thread, last; or for it, if it never started.
    fn leave(&self, _participant: u64) {}
}

/// The machine's own clock.
pub struct RealClock {
    start: Instant,
    unparked: Mutex<HashSet<u64>>,
    changed: Condvar,
}

impl Default for RealClock {
    fn default() -> Self {
        Self { start: Instant::now(), unparked: Mutex::default(), changed: Condvar::new() }
    }
}

impl Clock for RealClock {
    fn is_virtual(&self) -> bool {
        false
    }

    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn park(&self, token: u64, limit: Option<Duration>) {
        let mut unparked = self.unparked.lock();
        self.changed.wait_while_for(
            &mut unparked,
            |set| !set.contains(&token),
            limit.unwrap_or(Duration::MAX),
        );
        unparked.remove(&token);
    }

    fn unpark(&self, token: u64) {
        self.unparked.lock().insert(token);
        self.changed.notify_all();
    }
}
