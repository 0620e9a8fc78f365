//! The communicator's lock, as a C kernel holds it.
//!
//! Nothing of ours runs when a C kernel returns, so it may leave with the lock. It therefore has
//! the lock only on lease: between two of its calls, the host's abort can take it back.

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::block::Block;
use super::context::Context;
use super::platform::{self, Deadline, thread_pointer};
use crate::{Fault, Launch, Result, Timeout};

/// A holder that has made no call for this long has returned.
const IDLE_LIMIT: Timeout = Timeout::from_wire(3);

/// The holder is inside a call, and the lease cannot be revoked.
const IN_CALL: usize = 1;
/// The holder keeps it outside a batch, so its next call looks whether one has started.
const UNBATCHED: usize = 2;
/// The holder has made no call since a poll last looked.
const WATCHED: usize = 4;

/// The cells belong to whoever has set [`IN_CALL`].
#[repr(C)]
pub struct Lease {
    /// 0, or a worker and the flags.
    holder: AtomicUsize,
    watched_since: AtomicU64,
    /// Whether `HcommAcquireComm` has asked to keep it.
    pub acquired: Cell<bool>,
    /// Whether an operation has begun and not yet handed back to the host.
    pub in_operation: Cell<bool>,
    /// Why the holder was last refused, which is the likely reason if it never comes back.
    pub refusal: Cell<Option<Fault>>,
    launch: UnsafeCell<MaybeUninit<Launch<'static>>>,
}

impl Lease {
    pub const fn new() -> Self {
        Self {
            holder: AtomicUsize::new(0),
            watched_since: AtomicU64::new(0),
            acquired: Cell::new(false),
            in_operation: Cell::new(false),
            refusal: Cell::new(None),
            launch: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    #[inline(always)]
    fn change(&self, from: usize, to: usize) -> bool {
        self.holder.compare_exchange(from, to, Acquire, Relaxed).is_ok()
    }
}

/// A C kernel's call, from when it has the lease until [`leave`](Self::leave).
#[derive(Clone, Copy)]
pub struct Call(&'static Context);

impl Call {
    /// The next call of a batch, if nothing has happened since the last.
    #[inline(always)]
    pub fn next_in_batch(context: &'static Context) -> Option<Self> {
        let worker = thread_pointer();
        context.lease.change(worker, worker + IN_CALL).then_some(Self(context))
    }

    /// A call, if this worker still has the lease.
    pub fn resume(context: &'static Context) -> Option<Self> {
        let worker = thread_pointer();
        let own = |holder| (holder & !(UNBATCHED | WATCHED) == worker).then_some(worker + IN_CALL);
        context.lease.holder.fetch_update(Acquire, Relaxed, own).ok().map(|_| Self(context))
    }

    /// A call, after waiting at most `timeout` for the lock.
    pub fn begin(context: &'static Context, timeout: Timeout) -> Result<Self> {
        if let Some(call) = Self::resume(context) {
            return Ok(call);
        }
        let lock = context.lock(timeout)?;
        context.ensure_running()?;
        let main = context.twin_at(0).ok_or(Fault::NoSuchThread { handle: 0 })?;
        let (launch, lease) = (Launch::new(context, Block::empty(), main, timeout), &context.lease);
        launch.batching.set(false);
        // SAFETY: nobody has the lease while we have the lock.
        unsafe { lease.launch.get().write(MaybeUninit::new(launch)) };
        lease.acquired.set(false);
        lease.refusal.set(None);
        lease.holder.store(thread_pointer() + IN_CALL, Release);
        core::mem::forget(lock);
        Ok(Self(context))
    }

    #[inline(always)]
    pub fn context(self) -> &'static Context {
        self.0
    }

    #[inline(always)]
    pub fn launch(self) -> &'static Launch<'static> {
        // SAFETY: `begin` wrote it, and is not called again before the lease has ended.
        unsafe { (*self.0.lease.launch.get()).assume_init_ref() }
    }

    /// Keeps the lease for an open batch or an acquired communicator, and else gives it up.
    #[inline(always)]
    pub fn leave(self) {
        if self.launch().batching.get() { self.leave_in_batch() } else { self.leave_unbatched() }
    }

    #[inline(always)]
    pub fn leave_in_batch(self) {
        self.0.lease.holder.store(thread_pointer(), Release);
    }

    #[cold]
    #[inline(never)]
    fn leave_unbatched(self) {
        let lease = &self.0.lease;
        if lease.acquired.get() {
            return lease.holder.store(thread_pointer() + UNBATCHED, Release);
        }
        // Making room lists a thread even outside a batch, and the next launch has a list of its own.
        while self.launch().written.pop().is_some() {}
        lease.holder.store(0, Release);
        // SAFETY: `begin` forgot the guard, and the lease is over.
        unsafe { self.0.force_unlock() };
    }
}

impl Context {
    /// Frees the lock if a C kernel has it and is between calls. The communicator has stopped, so
    /// the entries that it leaves unpublished never run.
    pub fn revoke_lease(&self) -> bool {
        let holder = self.lease.holder.load(Relaxed);
        let revoked = holder != 0 && holder & IN_CALL == 0 && self.lease.change(holder, 0);
        if revoked {
            // SAFETY: `Call::begin` forgot the guard, and the holder's next call finds no lease.
            unsafe { self.force_unlock() };
        }
        revoked
    }

    /// Fails the communicator if the lease's holder has gone.
    pub fn watch_lease(&self) {
        let (lease, holder) = (&self.lease, self.lease.holder.load(Relaxed));
        if holder == 0 || holder & IN_CALL != 0 {
            return;
        }
        if holder & WATCHED == 0 {
            lease.watched_since.store(platform::now(), Relaxed);
            lease.change(holder, holder | WATCHED);
        } else if Deadline::since(lease.watched_since.load(Relaxed), IDLE_LIMIT).passed()
            && lease.change(holder, holder | IN_CALL)
        {
            self.fail(lease.refusal.get().unwrap_or(Fault::Abandoned {}), None);
            // It stays locked until the host's abort, so that no later operation takes the blame.
            lease.holder.store(holder, Release);
        }
    }
}
