//! The only places where a kernel blocks: waiting for room in a queue, or for one to drain.

use core::sync::atomic::Ordering::Relaxed;

use crate::control::check_completions;
use crate::raw::platform::Deadline;
use crate::raw::twin::Twin;
use crate::{Fault, Launch, Result, Thread, ThreadId, Timeout};

const LOG_EVERY: Timeout = Timeout::from_wire(30);

/// A wait for a queue that is still going on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// The thread that is waited for.
    pub thread: ThreadId,
    /// Whether time has run out, so that the wait is about to fail.
    pub timed_out: bool,
}

/// What a [`Stall`] should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExecStatus {
    /// Go on waiting.
    Continue,
    /// Discard what has not been launched, and suspend the communicator.
    Suspend,
    /// Fail with this.
    Fail(Fault),
}

impl<'a> Launch<'a> {
    /// Runs `scope`, asking `callback` at each turn of a wait for a queue.
    pub fn with_exec_status<T>(
        &self,
        callback: impl Fn(&Stall) -> ExecStatus,
        scope: impl FnOnce() -> T,
    ) -> T {
        self.on_stall.with(
            |stall, outer| {
                outer
                    .filter(|&status| status != ExecStatus::Continue)
                    .unwrap_or_else(|| callback(stall))
            },
            scope,
        )
    }

    /// Blocks until one of two threads can take `tasks` more, and says which: 0 or 1, and 0 if
    /// both can. Issuing to whichever has room keeps two threads that depend on different peers
    /// from holding each other up.
    pub fn first_with_room(&self, threads: [Thread<'_, 'a>; 2], tasks: u64) -> Result<usize> {
        // One more for a flip; an empty ring is as much room as there will ever be.
        let fits = |twin: &Twin| twin.ring.has_room((tasks + 1).min(twin.ring.geometry.depth - 1));
        let (first, second) = (threads[0].queue()?, threads[1].queue()?);
        if !fits(first)? && !fits(second)? {
            self.wait_for_room(first, &|| Ok(fits(first)? || fits(second)?))?;
        }
        Ok(usize::from(!fits(first)?))
    }

    /// The slow path of queueing a task.
    #[cold]
    #[inline(never)]
    pub(crate) fn make_room(&self, twin: &'a Twin) -> bool {
        self.park(self.try_make_room(twin))
    }

    fn try_make_room(&self, twin: &'a Twin) -> Result {
        Thread::new(self, twin).queue()?;
        // The ring may get a flip even if the entry itself never follows.
        self.written.insert(twin);
        while !twin.ring.advance_limit()? {
            self.wait_for_room(twin, &|| twin.ring.has_room(1))?;
        }
        Ok(())
    }

    fn wait_for_room(&self, twin: &Twin, ready: &dyn Fn() -> Result<bool>) -> Result {
        let timeout = self.queue_timeout.get();
        if self.spin(twin, timeout, ready)? {
            return Ok(());
        }
        let fault =
            Fault::QueueFull { seconds: timeout.to_wire().into(), depth: twin.ring.geometry.depth };
        Err(self.context.fail(fault, Some(twin)))
    }

    /// Spins until `ready`; `false` if time runs out first.
    fn spin(
        &self,
        twin: &Twin,
        timeout: Timeout,
        ready: &dyn Fn() -> Result<bool>,
    ) -> Result<bool> {
        self.context.stalled.store(true, Relaxed);
        let result = self.spin_stalled(twin, timeout, ready);
        self.context.stalled.store(false, Relaxed);
        result
    }

    #[inline(never)]
    fn spin_stalled(
        &self,
        twin: &Twin,
        timeout: Timeout,
        ready: &dyn Fn() -> Result<bool>,
    ) -> Result<bool> {
        let deadline = Deadline::after(timeout);
        let mut next_log = Deadline::after(LOG_EVERY);
        while !ready()? {
            self.context.ensure_running()?;
            check_completions(twin).map_err(|fault| self.context.fail(fault, Some(twin)))?;
            let timed_out = deadline.passed();
            match self.on_stall.call(&Stall { thread: twin.id, timed_out }) {
                _ if timed_out => return Ok(false),
                Some(ExecStatus::Fail(fault)) => return Err(fault),
                Some(ExecStatus::Suspend) => {
                    self.discard();
                    self.context.suspend();
                    return Err(Fault::Suspended {});
                }
                Some(ExecStatus::Continue) | None => {}
            }
            // This queue may be stuck on a wait whose record has not left another.
            self.dispatch_all()?;
            if next_log.passed() {
                defmt::warn!("still waiting for the queue of thread {=usize}", twin.id.slot());
                next_log = Deadline::after(LOG_EVERY);
            }
            deadline.min(next_log).relax();
        }
        Ok(true)
    }
}

impl Thread<'_, '_> {
    /// Launches everything and blocks the kernel until this thread's queue is empty.
    pub fn join(self, timeout: Timeout) -> Result {
        let twin = self.queue()?;
        self.launch.dispatch_all()?;
        if self.launch.spin(twin, timeout, &|| Ok(twin.ring.in_flight()? == 0))? {
            Ok(())
        } else {
            Err(self
                .launch
                .context
                .fail(Fault::JoinTimeout { seconds: timeout.to_wire().into() }, Some(twin)))
        }
    }
}
