//! The threads of a collective, and how each round starts and joins them.

use aicpu_shared::control::OPERATOR_THREADS;

use crate::{Fault, Launch, NotifyIndex, Result, Thread, Timeout};

/// On a helper: the round has started. Notify `1 + n` is for the child that is `2^n` after it.
pub const START: NotifyIndex = NotifyIndex(0);

/// The threads of one pipeline, the lead first. They form a binomial tree, so that starting and
/// joining them takes a logarithmic time.
pub type Crew<'s, 'l, 'a> = &'s [Thread<'l, 'a>];

pub type Threads<'l, 'a> = heapless::Vec<Thread<'l, 'a>, OPERATOR_THREADS>;

/// Adds the main thread and the first helpers to `threads`, `count` in all.
#[inline(never)]
pub fn gather<'l, 'a>(launch: &'l Launch<'a>, count: u32, threads: &mut Threads<'l, 'a>) -> Result {
    for number in 0..count as usize {
        let thread = if number == 0 { launch.main() } else { launch.helper(number)? };
        threads.push(thread).map_err(|_| Fault::NoSuchThread { handle: number as u64 })?;
    }
    Ok(())
}

/// Makes the helpers wait for the tasks that the lead has queued so far.
#[inline(never)]
pub fn fork(crew: Crew) -> Result {
    // The largest subtree starts first.
    let mut distance = crew.len().next_power_of_two() / 2;
    while distance > 0 {
        each_edge(crew, distance, |parent, child| signal_inline(parent, child, START))?;
        distance /= 2;
    }
    Ok(())
}

/// Makes the lead wait for the tasks that the helpers have queued so far.
#[inline(never)]
pub fn join(crew: Crew) -> Result {
    let (mut distance, mut index) = (1, 1);
    while distance < crew.len() {
        each_edge(crew, distance, |parent, child| {
            signal_inline(child, parent, NotifyIndex(index))
        })?;
        (distance, index) = (2 * distance, index + 1);
    }
    Ok(())
}

/// Visits each parent whose child is `distance` after it, and that child.
#[inline(always)]
fn each_edge(mut crew: Crew, distance: usize, visit: impl Fn(Thread, Thread) -> Result) -> Result {
    while let (Some(&parent), Some(&child)) = (crew.first(), crew.get(distance)) {
        visit(parent, child)?;
        crew = crew.get(2 * distance..).unwrap_or_default();
    }
    Ok(())
}

/// Makes `waiter` wait for the tasks that `thread` has queued so far. Only the waits for peers have
/// a timeout, so the one that runs out is the nearest to the cause.
#[inline(never)]
pub fn signal(thread: Thread, waiter: Thread, index: NotifyIndex) -> Result {
    signal_inline(thread, waiter, index)
}

#[inline(always)]
fn signal_inline(thread: Thread, waiter: Thread, index: NotifyIndex) -> Result {
    let id = waiter.notify(index)?;
    thread.record(waiter, index)?;
    waiter.wait_id(id, Timeout::Never)
}
