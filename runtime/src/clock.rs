//! A runtime's clock, and blocking in a way that a virtual clock can observe.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The source of time for timeouts, and the way in which host threads wait for each other.
///
/// The virtual NPU's clock skips ahead to the next timeout once all registered threads, the
/// participants, are blocked. To know when that is, it needs them to register and to block through
/// this trait.
pub trait Clock: Send + Sync {
    /// Time since some fixed moment.
    fn now(&self) -> Duration;
    /// Whether this is the virtual NPU's clock, used directly or through the C libraries.
    fn is_virtual(&self) -> bool {
        true
    }
    /// Blocks until `token` is unparked or `limit` has passed. As with `std::thread::park`, an
    /// earlier unpark makes it return at once.
    fn park(&self, token: u64, limit: Option<Duration>);
    /// Wakes the thread that parks on `token`.
    fn unpark(&self, token: u64);

    /// Registers a thread that is about to be spawned as a participant, and returns its number.
    fn enrol(&self) -> u64 {
        0
    }
    /// The new thread calls this before anything else.
    fn enter(&self, _participant: u64) {}
    /// The thread calls this as it ends. If it could not be spawned, its parent does.
    fn leave(&self, _participant: u64) {}
}

/// The operating system's monotonic clock.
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
        let limit = limit.unwrap_or(Duration::MAX);
        self.changed.wait_while_for(&mut unparked, |set| !set.contains(&token), limit);
        unparked.remove(&token);
    }

    fn unpark(&self, token: u64) {
        self.unparked.lock().insert(token);
        self.changed.notify_all();
    }
}
