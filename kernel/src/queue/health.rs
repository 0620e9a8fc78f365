//! A communicator's lock, and whether the communicator is running, suspended or failed.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use aicpu_shared::status::Failure;
use spin::mutex::SpinMutex;
use zerocopy::FromZeros;

use crate::raw::lock::{Guard, LaunchLock, Stopped};
use crate::raw::platform::Deadline;
use crate::raw::thread_state::ThreadState;
use crate::{Fault, Result, ThreadId, Timeout};

/// The state through which an operation and the control launches beside it coordinate.
#[derive(Default)]
pub struct Health {
    /// Held by whoever writes to a ring, or moves or removes a thread.
    pub mutex: LaunchLock,
    /// Whether the lock's holder is waiting for a queue.
    pub stalled: AtomicBool,
    /// The sequence number of the last operation to start.
    pub started: AtomicU64,
    failure: SpinMutex<Option<Failure>>,
}

impl Health {
    /// Takes the lock. The wait ends after `timeout`, or when the communicator stops.
    #[inline(always)]
    pub fn lock(&self, timeout: Timeout) -> Result<Guard<'_>> {
        self.mutex.try_lock().map_or_else(|| self.wait_for_lock(timeout), Ok)
    }

    #[cold]
    fn wait_for_lock(&self, timeout: Timeout) -> Result<Guard<'_>> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(guard) = self.mutex.try_lock() {
                return Ok(guard);
            }
            self.ensure_running()?;
            if deadline.passed() {
                return Err(Fault::Busy { seconds: timeout.to_wire().into() });
            }
            deadline.relax();
        }
    }

    #[inline(always)]
    pub fn ensure_running(&self) -> Result {
        match self.mutex.stopped() {
            stopped if stopped.is_empty() => Ok(()),
            stopped if stopped.contains(Stopped::FAILED) => Err(Fault::Aborted {}),
            _ => Err(Fault::Suspended {}),
        }
    }

    pub fn suspend(&self) {
        self.mutex.stop(Stopped::SUSPENDED);
    }

    /// Fails the communicator and returns `fault`. Only the first fault is kept, together with
    /// the entry at the head of the queue of the `thread` that it concerns.
    #[cold]
    pub fn fail(&self, fault: Fault, thread: Option<&ThreadState>) -> Fault {
        let head = thread.and_then(|thread| thread.ring.view.running_entry().ok()?);
        // If the record is locked, someone is writing or reading an earlier fault.
        if let Some(mut failure) = self.failure.try_lock()
            && failure.is_none()
        {
            *failure = Some(Failure {
                fault: fault.into(),
                sequence: self.started.load(Relaxed),
                thread: thread.map_or(ThreadId(0), |thread| thread.id),
                head: head.unwrap_or(FromZeros::new_zeroed()),
            });
        }
        self.mutex.stop(Stopped::FAILED);
        fault
    }

    /// The first fault, if the communicator has failed.
    pub fn failure(&self) -> Option<Failure> {
        let failed = self.ensure_running() == Err(Fault::Aborted {});
        failed.then(|| *self.failure.try_lock()?).flatten()
    }
}
