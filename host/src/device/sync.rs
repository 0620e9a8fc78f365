//! Locks and waits between OS threads that go through the runtime's clock.
//!
//! A thread that blocked on an ordinary lock would look busy to a virtual clock, and time would
//! stand still. So an ordinary lock is never held across a runtime call that blocks.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::runtime::Runtime;

/// Each shared library that links this crate has its own counter, and the stand-ins give all of
/// them one clock. The counter's address keeps their tokens apart.
fn new_token() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let base = (&raw const NEXT).addr() as u64 * (1 << 15);
    base + NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn sleep(runtime: &Runtime, duration: Duration) {
    runtime.clock().park(new_token(), Some(duration));
}

/// A mutex with a condition variable: a value whose changes can be waited for.
pub struct Monitor<T> {
    runtime: Runtime,
    /// The value, and the parking tokens of the threads that wait.
    state: Mutex<(T, Vec<u64>)>,
}

impl<T> Monitor<T> {
    pub fn new(runtime: &Runtime, value: T) -> Self {
        Self { runtime: runtime.clone(), state: Mutex::new((value, Vec::new())) }
    }

    /// Reads the value, or changes it in a way that nobody waits for.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.state.lock().0)
    }

    /// Changes the value, and wakes the threads that wait.
    pub fn update<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let (value, waiters) = &mut *self.state.lock();
        let result = action(value);
        waiters.drain(..).for_each(|token| self.runtime.clock().unpark(token));
        result
    }

    /// Blocks until `ready` returns `Some`. The result is `None` if `limit` runs out first.
    pub fn wait_for<R>(
        &self,
        limit: Option<Duration>,
        mut ready: impl FnMut(&mut T) -> Option<R>,
    ) -> Option<R> {
        let clock = self.runtime.clock();
        let deadline = limit.map(|limit| clock.now() + limit);
        let mut state = self.state.lock();
        loop {
            if let Some(result) = ready(&mut state.0) {
                return Some(result);
            }
            let left = deadline.map(|deadline| deadline.saturating_sub(clock.now()));
            if left == Some(Duration::ZERO) {
                return None;
            }
            let token = new_token();
            state.1.push(token);
            MutexGuard::unlocked(&mut state, || clock.park(token, left));
            state.1.retain(|&waiter| waiter != token);
        }
    }

    pub fn wait<R>(&self, ready: impl FnMut(&mut T) -> Option<R>) -> R {
        self.wait_for(None, ready).expect("only a limit ends a wait with nothing")
    }
}

/// A lock that may be held while blocking in the runtime.
pub struct Lock<T>(Monitor<Option<Box<T>>>);

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    value: Option<Box<T>>,
}

impl<T> Lock<T> {
    pub fn new(runtime: &Runtime, value: T) -> Self {
        Self(Monitor::new(runtime, Some(Box::new(value))))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, value: Some(self.0.wait(Option::take)) }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_deref().expect("held until the guard drops")
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_deref_mut().expect("held until the guard drops")
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.lock.0.update(|slot| *slot = self.value.take());
    }
}
