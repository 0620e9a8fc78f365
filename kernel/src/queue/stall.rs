//! The reasons for which an operator blocks: a queue or a jetty is full, a queue must drain, or a
//! word in memory has yet to change.

use core::sync::atomic::Ordering::Relaxed;

use super::batch::{Batch, ExecStatus, Stall};
use crate::raw::platform::Deadline;
use crate::raw::thread_state::ThreadState;
use crate::{Fault, Result, Timeout};

const LOG_EVERY_SECONDS: u32 = 30;
/// A hosted kernel that waits calls HCCL this often, to show that the kernel which holds the
/// communicator is still running.
const HOSTED_CALL_INTERVAL: Timeout = Timeout::from_wire(1);

type Ready<'f> = &'f dyn Fn() -> Result<bool>;

impl<'a> Batch<'a> {
    /// The slow path of writing an entry: waits until the ring takes more.
    #[cold]
    #[inline(never)]
    pub(super) fn make_room(&self, thread: &'a ThreadState) -> bool {
        self.succeeded(self.try_make_room(thread))
    }

    #[inline(always)]
    fn try_make_room(&self, thread: &'a ThreadState) -> Result {
        thread.require_queue()?;
        // The ring may get a flip entry even if the caller's entry never follows.
        self.written.insert(thread);
        while !thread.ring.advance_limit()? {
            self.wait_for_slot(thread)?;
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn wait_for_slot(&self, thread: &ThreadState) -> Result {
        self.wait_for_room(thread, &|| thread.ring.has_room(1))
    }

    /// Blocks until `ready`. If the queue timeout passes first, `thread` is reported as full.
    pub fn wait_for_room(&self, thread: &ThreadState, ready: Ready) -> Result {
        let (timeout, depth) = (self.queue_timeout.get(), thread.ring.view.depth);
        let expired = Fault::QueueFull { seconds: timeout.to_wire().into(), depth };
        self.block(thread, timeout, expired, ready)
    }

    /// As [`wait_for_room`](Self::wait_for_room), for the thread's jetty of so many `blocks`.
    pub fn wait_for_jetty(&self, thread: &ThreadState, blocks: u16, ready: Ready) -> Result {
        let timeout = self.queue_timeout.get();
        let expired = Fault::JettyFull { seconds: timeout.to_wire().into(), blocks: blocks.into() };
        self.block(thread, timeout, expired, ready)
    }

    /// Publishes everything, and blocks until the queue of `thread` is empty.
    pub fn wait_until_empty(&self, thread: &ThreadState, timeout: Timeout) -> Result {
        self.publish_all()?;
        let expired = Fault::JoinTimeout { seconds: timeout.to_wire().into() };
        self.block(thread, timeout, expired, &|| Ok(thread.ring.in_flight()? == 0))
    }

    /// Spins until `ready`. If time runs out first, it fails the communicator with `expired`.
    #[inline(never)]
    fn block(&self, thread: &ThreadState, limit: Timeout, expired: Fault, ready: Ready) -> Result {
        self.health.stalled.store(true, Relaxed);
        let in_time = self.spin(thread, Deadline::after(limit), ready);
        self.health.stalled.store(false, Relaxed);
        if in_time? { Ok(()) } else { Err(self.health.fail(expired, Some(thread))) }
    }

    fn spin(&self, thread: &ThreadState, deadline: Deadline, ready: Ready) -> Result<bool> {
        let (mut next_log, mut waited) =
            (Deadline::after(Timeout::from_wire(LOG_EVERY_SECONDS)), 0);
        loop {
            // A queue may look empty because its last task has failed, so errors are read second.
            let is_ready = ready()?;
            thread.check_completions().map_err(|fault| self.health.fail(fault, Some(thread)))?;
            self.health.ensure_running()?;
            if is_ready {
                return Ok(true);
            }
            let timed_out = deadline.passed();
            match self.on_stall.call(&Stall { thread: thread.id, timed_out }) {
                _ if timed_out => return Ok(false),
                Some(ExecStatus::Fail(fault)) => return Err(fault),
                Some(ExecStatus::Suspend) => {
                    self.discard();
                    self.health.suspend();
                    return Err(Fault::Suspended {});
                }
                Some(ExecStatus::Continue) | None => {}
            }
            // This queue may be stuck on a wait whose record is unpublished in another queue.
            self.publish_all()?;
            if next_log.passed() {
                crate::defmt::warn!(
                    "still waiting for the queue of thread {=usize}",
                    thread.id.slot()
                );
                // The interval grows, so that a virtual clock passes a long timeout in few steps.
                let seconds = LOG_EVERY_SECONDS.max(waited / 64);
                waited = waited.saturating_add(seconds);
                next_log = Deadline::after(Timeout::from_wire(seconds));
            }
            deadline.min(next_log).relax();
        }
    }

    /// Publishes everything, and spins until `ready`. Returns `false` if `timeout` passes first.
    ///
    /// The kernel does not count as stalled meanwhile, since no queue says what it waits for.
    pub fn poll(&self, timeout: Timeout, mut ready: impl FnMut() -> Result<bool>) -> Result<bool> {
        self.spin_on_memory(timeout, &mut ready)
    }

    /// Not generic, so that one copy serves every poll.
    #[inline(never)]
    fn spin_on_memory(
        &self,
        timeout: Timeout,
        ready: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<bool> {
        self.publish_all()?;
        let interval = if self.hosting.is_some() { HOSTED_CALL_INTERVAL } else { Timeout::Never };
        let (deadline, mut next_call) = (Deadline::after(timeout), Deadline::after(interval));
        loop {
            // The clock is read first, so that the last look comes after the deadline.
            let (timed_out, is_ready) = (deadline.passed(), ready()?);
            if is_ready || timed_out {
                return Ok(is_ready);
            }
            self.health.ensure_running()?;
            if next_call.passed() {
                self.publish_all()?;
                next_call = Deadline::after(interval);
            }
            deadline.min(next_call).relax();
        }
    }
}
