//! MC2, in which a running compute kernel paces a communication queue. The compute kernel commits
//! each piece of input, and the queue signals each step that it has finished.

use aicpu_shared::mc2::{COMMIT, FINISH, TURN_TABLE};
use aicpu_shared::sqe::{ADDRESS_BITS, program};

use crate::raw::check::check_width;
use crate::{Fault, Local, Pacing, Result, Thread, Timeout};

/// Queues the waits for a compute kernel's commits, and the writes that tell it which steps have
/// finished.
///
/// On the hosted transport a wait blocks the kernel, and not only the queue.
pub struct Mc2Handler<'l, 'a>(Option<Paced<'l, 'a>>);

struct Paced<'l, 'a> {
    thread: Thread<'l, 'a>,
    /// The low halves of the two counts, and a table of `u32` with `table[t] == t`.
    commit: Local<'a>,
    finish: Local<'a>,
    table: Local<'a>,
    /// The slot of the server's message whose turns these are.
    message: Option<u32>,
    pacing: Pacing,
    last_turn: u32,
    /// The current repeat, counted from 1. It is 0 before the first.
    repeat: u32,
    /// How many steps of this repeat have had their finish signal queued.
    finished: u32,
}

impl<'l, 'a> Mc2Handler<'l, 'a> {
    /// A handler that does nothing, for an operator that runs unpaced.
    pub const fn absent() -> Self {
        Self(None)
    }

    /// A handler that paces `thread` through the counters in `block`. A kernel that has an
    /// [`Mc2`](crate::Mc2) argument calls [`Mc2::handler`](crate::Mc2::handler) instead.
    ///
    /// The block holds the commit counter at byte 8, the finish counter at byte 72, and from byte
    /// 128 a table of `u32` with `table[t] == t`. A block that ends before the entry of the last
    /// turn is refused.
    pub fn new(thread: Thread<'l, 'a>, block: Local, pacing: Pacing) -> Result<Self> {
        Self::of_message(thread, (block, [COMMIT, FINISH, TURN_TABLE]), pacing, None)
    }

    /// As [`new`](Self::new), with the two counters and the table at these offsets of `block`.
    #[doc(hidden)]
    #[inline(never)]
    pub fn of_message(
        thread: Thread<'l, 'a>,
        (block, [commit, finish, table]): (Local, [u64; 3]),
        pacing: Pacing,
        message: Option<u32>,
    ) -> Result<Self> {
        let (block, last_turn) = (thread.0.thread.for_launch(block), pacing.last_turn()?);
        let last_entry = block.slice(table.saturating_add(4 * u64::from(last_turn)), 4)?;
        let (commit, finish) = (block.slice(commit, 2)?, block.slice(finish, 2)?);
        let highest = last_entry.address().max(commit.address()).max(finish.address());
        check_width(highest, ADDRESS_BITS.into())?;
        let (table, repeat, finished) = (block.chunk(table, u64::MAX), 0, 0);
        let paced =
            Paced { thread, commit, finish, table, message, pacing, last_turn, repeat, finished };
        Ok(Self(Some(paced)))
    }

    /// Moves on to `repeat`, counted from 1.
    pub fn start_repeat(&mut self, repeat: u32) -> Result {
        let Some(paced) = &mut self.0 else { return Ok(()) };
        paced.turn(repeat, 0)?;
        (paced.repeat, paced.finished) = (repeat, 0);
        Ok(())
    }

    /// If `step` is the last of its group, stalls the queue until that group is committed. The
    /// wait for the very last turn also zeroes the commit counter, for the next use.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait(&self, step: u32) -> Result {
        let Some(paced) = &self.0 else { return Ok(()) };
        let turn = paced.turn(paced.repeat, step)?;
        if (step + 1).checked_rem(paced.pacing.step_size) != Some(0) {
            return Ok(());
        }
        if paced.thread.0.thread.hosted().is_some() {
            return paced.poll_for_commit(turn);
        }
        let (counter, threshold) = (paced.commit.address(), paced.entry(turn).address());
        let words = program::wait(counter, threshold, turn == paced.last_turn);
        paced.thread.0.push::<8>(|encoder| encoder.condition(words))
    }

    /// If `step` is the first of its group, stalls the queue until that group is committed. Call
    /// this before each step: [`wait`](Self::wait) alone lets a group's earlier steps run too soon.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait_before(&self, step: u32) -> Result {
        match self.0.as_ref().map(|paced| paced.pacing.step_size) {
            Some(size) if step.checked_rem(size) == Some(0) => {
                self.wait(step.saturating_add(size - 1))
            }
            _ => Ok(()),
        }
    }

    /// Tells the compute kernel that one more step has finished.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write(&mut self) -> Result {
        let Some(paced) = &mut self.0 else { return Ok(()) };
        let turn = paced.turn(paced.repeat, paced.finished)?;
        if paced.thread.0.thread.hosted().is_some() {
            paced.copy_turn(paced.finish, turn)?;
        } else {
            let words = program::write(paced.finish.address(), paced.entry(turn).address());
            paced.thread.0.push::<8>(|encoder| encoder.condition(words))?;
        }
        paced.finished += 1;
        Ok(())
    }
}

impl<'a> Paced<'_, 'a> {
    /// The low half of the table's entry for `turn`, which is at most the last.
    fn entry(&self, turn: u32) -> Local<'a> {
        self.table.chunk(4 * u64::from(turn), 2)
    }

    fn turn(&self, repeat: u32, step: u32) -> Result<u32> {
        let Pacing { steps, repeats, .. } = self.pacing;
        if !(1..=repeats).contains(&repeat) || step >= steps {
            let [repeat, step, steps] = [repeat, step, steps].map(u64::from);
            return Err(Fault::BadTurn { repeat, step, steps });
        }
        Ok((repeat - 1) * steps + step + 1)
    }
}

/// The hosted transport. HCCL has no primitive that makes a queue wait for memory, so the kernel
/// does that itself.
impl Paced<'_, '_> {
    #[inline(never)]
    fn poll_for_commit(&self, turn: u32) -> Result {
        let batch = self.thread.0.batch;
        let timeout = Timeout::from_wire(batch.notify_timeout.get().seconds());
        if !batch.poll(timeout, || Ok(u32::from(self.commit.peek::<u16>(0)?) >= turn))? {
            let (turn, seconds) = (turn.into(), timeout.to_wire().into());
            let fault = self.message.map_or(Fault::TurnTimeout { seconds }, |slot| {
                Fault::NoCommit { message: slot.into(), turn, seconds }
            });
            return Err(batch.health.fail(fault, None));
        }
        if turn == self.last_turn { self.copy_turn(self.commit, 0) } else { Ok(()) }
    }

    /// Queues a copy of `turn` into `counter`.
    #[inline(never)]
    fn copy_turn(&self, counter: Local, turn: u32) -> Result {
        // The checker takes a word that a kernel has polled for a counter, which the host may read.
        counter.peek::<u16>(0)?;
        self.thread.copy(counter, self.entry(turn))
    }
}
