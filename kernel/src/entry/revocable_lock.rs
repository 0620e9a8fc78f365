//! A communicator's lock, as a C kernel holds it.
//!
//! None of our code runs when a C kernel returns, so it can return while it still holds the lock.
//! Its hold is therefore revocable: between two of its calls, an abort can take the lock back.

use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use spin::mutex::SpinMutex;

use super::known_threads::KnownThreads;
use crate::launch::context::Context;
use crate::queue::health::Health;
use crate::raw::block::Block;
use crate::raw::lease::Lease;
use crate::raw::platform::{self, Deadline};
use crate::{Fault, Launch, Result, Timeout};

/// A holder that has made no call for this long is taken to have returned.
const IDLE_LIMIT: Timeout = Timeout::from_wire(3);

/// The lease on the communicator's lock, and the launch of the C kernel that holds it. Only a
/// worker that is inside a call of the lease may touch the cells.
#[repr(C)]
pub struct RevocableLock {
    lease: Lease,
    pub known_threads: KnownThreads,
    idle_since: AtomicU64,
    /// Whether `HcommAcquireComm` has asked to keep the lock.
    pub acquired: Cell<bool>,
    /// Whether an operation has begun and has not yet signalled the host's stream.
    pub in_operation: Cell<bool>,
    /// The last fault returned to the holder. It is the likely cause if the holder never calls again.
    pub last_fault: SpinMutex<Option<Fault>>,
    launch: UnsafeCell<Option<Launch<'static>>>,
}

impl RevocableLock {
    pub const fn new() -> Self {
        Self {
            lease: Lease::new(),
            known_threads: KnownThreads::new(),
            idle_since: AtomicU64::new(0),
            acquired: Cell::new(false),
            in_operation: Cell::new(false),
            last_fault: SpinMutex::new(None),
            launch: UnsafeCell::new(None),
        }
    }

    /// Runs `call` as the next call of a batch, if this worker holds the lock and no flag is set.
    /// It must leave the batch open.
    #[inline(always)]
    pub fn within_batch<T>(&'static self, call: impl FnOnce(Call) -> Option<T>) -> Option<T> {
        self.lease.call_fast(|| call(Call(self)))?
    }

    /// Starts the next call of a batch, if this worker holds the lock and no flag is set.
    #[inline(always)]
    pub fn next_in_batch(&'static self) -> Option<Call> {
        self.lease.enter_fast().then_some(Call(self))
    }

    /// Starts a call, if this worker still holds the lock.
    pub fn resume(&'static self) -> Option<Call> {
        self.lease.enter().then_some(Call(self))
    }

    /// Starts a call, after waiting at most `timeout` for the lock of `context`, which is the
    /// communicator that this belongs to.
    pub fn begin(&'static self, context: &'static Context, timeout: Timeout) -> Result<Call> {
        if let Some(call) = self.resume() {
            return Ok(call);
        }
        let guard = context.health.lock(timeout)?;
        context.health.ensure_running()?;
        let main = context.threads.at(0).ok_or(Fault::NoSuchThread { handle: 0 })?;
        let launch = Launch::new(context, Block::empty(), main);
        launch.set_queue_timeout(timeout);
        launch.batch.is_open.set(false);
        // SAFETY: there is no other holder while we have the guard.
        unsafe { self.launch.get().write(Some(launch)) };
        self.acquired.set(false);
        *self.last_fault.lock() = None;
        self.lease.grant(guard);
        Ok(Call(self))
    }

    /// Frees the lock if a C kernel holds it and is between calls. The communicator has stopped,
    /// so the entries that the kernel leaves unpublished never run.
    pub fn revoke(&self, health: &Health) {
        // SAFETY: `begin` grants every lease from this lock.
        unsafe { self.lease.revoke(&health.mutex) };
    }

    /// Fails the communicator if the holder has been idle for too long. Each poll calls this.
    pub fn fail_if_abandoned(&self, health: &Health) {
        if self.lease.mark_idle() {
            self.idle_since.store(platform::now(), Relaxed);
        } else if Deadline::since(self.idle_since.load(Relaxed), IDLE_LIMIT).passed() {
            // The lock stays held until the host aborts, so that no later operation is blamed.
            self.lease.if_idle(|| {
                health.fail(self.last_fault.lock().unwrap_or(Fault::Abandoned {}), None);
            });
        }
    }
}

/// One call by a C kernel, during which the lock cannot be revoked. It ends with `leave`.
#[derive(Clone, Copy)]
pub struct Call(&'static RevocableLock);

impl Call {
    pub fn lock(self) -> &'static RevocableLock {
        self.0
    }

    #[inline(always)]
    pub fn launch(self) -> &'static Launch<'static> {
        // SAFETY: `begin` wrote the launch, and does not write it again until the lock is free.
        unsafe { (*self.0.launch.get()).as_ref().unwrap_unchecked() }
    }

    /// Ends the call. The kernel keeps the lock if it has an open batch or has acquired it.
    #[inline(always)]
    pub fn leave(self) {
        if self.launch().batch.is_open.get() {
            self.0.lease.leave(true)
        } else {
            self.leave_eager()
        }
    }

    #[cold]
    #[inline(never)]
    fn leave_eager(self) {
        if self.0.acquired.get() {
            // Its next call must check whether a batch has started.
            return self.0.lease.leave(false);
        }
        let batch = &self.launch().batch;
        // Waiting for room lists a thread even outside a batch, and the next launch has its own list.
        while batch.written.pop().is_some() {}
        // SAFETY: this is a call, and `begin` granted the lease from this lock.
        unsafe { self.0.lease.end(&batch.health.mutex) };
    }
}
