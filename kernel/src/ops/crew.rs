//! The threads of a collective, and how each round starts and joins them.

use aicpu_shared::algorithms::Helpers;

use crate::{Launch, NotifyIndex, Result, Thread, Timeout};

/// On a helper: the round has started. Notify `1 + n` is for the child that is `2^n` after it.
pub const START: NotifyIndex = NotifyIndex(0);

/// The threads of one pipeline. They are numbered from the lead, and form a binomial tree, so that
/// starting and joining them takes a logarithmic time.
#[derive(Clone, Copy)]
pub struct Crew<'l, 'a> {
    pub launch: &'l Launch<'a>,
    pub helpers: Helpers,
    /// The lead's number among the launch's helpers, or 0 for the main thread.
    pub lead: u32,
}

impl<'l, 'a> Crew<'l, 'a> {
    #[inline(always)]
    pub fn thread(self, number: u32) -> Result<Thread<'l, 'a>> {
        match self.lead + number {
            0 => Ok(self.launch.main()),
            helper => self.launch.helper(helper as usize),
        }
    }

    /// Makes the helpers wait for the tasks that the lead has queued so far.
    #[inline(never)]
    pub fn fork(self) -> Result {
        let threads = self.helpers.threads();
        // The largest subtree starts first.
        let mut distance = threads.next_power_of_two() / 2;
        while distance > 0 {
            let mut child = distance;
            while child < threads {
                signal_inline(self.thread(child - distance)?, self.thread(child)?, START)?;
                child += 2 * distance;
            }
            distance /= 2;
        }
        Ok(())
    }

    /// Makes the lead wait for the tasks that the helpers have queued so far.
    #[inline(never)]
    pub fn join(self) -> Result {
        let (threads, mut distance) = (self.helpers.threads(), 1_u32);
        while distance < threads {
            let (index, mut child) = (NotifyIndex(1 + distance.trailing_zeros()), distance);
            while child < threads {
                signal_inline(self.thread(child)?, self.thread(child - distance)?, index)?;
                child += 2 * distance;
            }
            distance *= 2;
        }
        Ok(())
    }
}

/// Makes `waiter` wait for the tasks that `thread` has queued so far. Only the waits for peers have
/// a timeout, so the one that runs out is the nearest to the cause.
#[inline(never)]
pub fn signal(thread: Thread, waiter: Thread, index: NotifyIndex) -> Result {
    signal_inline(thread, waiter, index)
}

#[inline(always)]
fn signal_inline(thread: Thread, waiter: Thread, index: NotifyIndex) -> Result {
    thread.record(waiter, index)?;
    waiter.wait_id(waiter.notify(index)?, Timeout::Never)
}
