//! Writes WQEs to a thread's jetty, and queues the doorbell that releases them.
//!
//! A jetty has no consumer index to read. A block is free once the thread has passed its doorbell,
//! which is checked for half of the ring at a time.

use aicpu_shared::wqe::{Block, Flags, Peer, Wqe};

use super::writer::Queue;
use crate::raw::jetty::{Jetty, Port};
use crate::raw::platform::{Line, caller};
use crate::{Fault, Result};

impl Queue<'_, '_> {
    /// Queues a WQE of one block with a doorbell of its own, unless that needs room first. It returns
    /// whether it has succeeded, as a slow path does. If `FAST`, it also gives up when the doorbell
    /// needs more than being written.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn try_post<const FAST: bool>(
        self,
        port: Port,
        build: impl FnOnce() -> Block,
    ) -> Option<bool> {
        let (block, line) = (self.thread.jetties.next_block(port), caller());
        let doorbell = block.doorbell;
        if FAST {
            let queue_doorbell = || self.push_fast::<4>(line, |_| doorbell.sqe());
            return block.write_if(queue_doorbell, build).then_some(true);
        }
        let is_written = block.write_if(|| self.thread.ring.is_below_limit(), build);
        is_written.then(|| self.push_doorbell(line, doorbell))
    }
}

/// The WQEs of one call. They get one doorbell, unless they take more than half of the ring.
#[must_use = "`finish` queues the doorbell"]
pub struct Posting<'l, 'a> {
    queue: Queue<'l, 'a>,
    pub jetty: &'a Jetty,
    /// What findings and diagnoses attribute the doorbell to.
    pub line: Line,
    /// The index of the newest WQE, if it has no doorbell yet.
    newest: Option<u16>,
}

impl<'l, 'a> Posting<'l, 'a> {
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn new(queue: Queue<'l, 'a>, port: Port) -> Result<Self> {
        let thread = queue.thread.require_queue()?;
        let jetty = thread.jetties.get(port).ok_or(Fault::NoJetty { handle: thread.id.0 })?;
        Ok(Self { queue, jetty, line: caller(), newest: None })
    }

    /// If the thread's last entry is the doorbell of a list to `peer` and has not been published,
    /// takes it back, so that more items can share it.
    pub fn continue_list(&mut self, peer: Peer) {
        let (ring, jetty) = (&self.queue.thread.ring, self.jetty);
        let is_last = jetty.list_end.get() == ring.written() && !jetty.is_fenced();
        if is_last && jetty.newest_block().peer() == peer && ring.take_back_last() {
            let newest = *self.newest.insert(jetty.pi().wrapping_sub(1));
            jetty.set_flags(newest, Flags::RELAXED);
        }
    }

    /// Writes a WQE, after waiting for room if it has to.
    #[inline(never)]
    pub fn push(&mut self, wqe: &Wqe) -> Result {
        let (pi, blocks) = (self.jetty.pi(), wqe.0[0].wqe_blocks());
        let to_next_half = pi.wrapping_neg() & (self.jetty.blocks() / 2 - 1);
        if to_next_half < blocks {
            self.enter_half(pi.wrapping_add(to_next_half))?;
        }
        // With a slot for the doorbell at hand, no WQE can be left without one.
        if self.newest.replace(pi).is_none() {
            self.queue.reserve_slot().inspect_err(|_| self.newest = None)?;
        }
        let Wqe([first, second]) = wqe.at(pi, self.jetty.blocks().into());
        self.jetty.push(first);
        if blocks == 2 {
            self.jetty.push(second);
        }
        Ok(())
    }

    /// Waits until the half of the ring that starts at `index` is free.
    #[cold]
    #[inline(never)]
    fn enter_half(&mut self, index: u16) -> Result {
        let (Queue { batch, thread }, jetty) = (self.queue, self.jetty);
        let [mut entered, mut left] = jetty.free_after.each_ref();
        if index & (jetty.blocks() / 2) != 0 {
            (entered, left) = (left, entered);
        }
        if entered.get() > thread.ring.written() {
            self.ring()?;
        }
        let written = thread.ring.written();
        left.set(written + u64::from(self.newest.is_some() || index != jetty.pi()));
        // An error may have kept the doorbell that it counts from being queued.
        let is_free = || thread.ring.has_finished(entered.get().min(written));
        if is_free()? { Ok(()) } else { batch.wait_for_jetty(thread, jetty.blocks(), &is_free) }
    }

    #[inline(never)]
    fn ring(&mut self) -> Result {
        let Some(newest) = self.newest.take() else { return Ok(()) };
        self.jetty.set_flags(newest, Flags::LAST);
        self.queue.outcome(self.queue.push_doorbell(self.line, self.jetty.doorbell()))
    }

    /// Queues the doorbell of what has been written, even if `posted` says that the rest has failed.
    #[inline(always)]
    pub fn finish(mut self, posted: Result) -> Result {
        posted.and(self.ring())
    }

    /// As [`finish`](Self::finish), for a list that the next may [continue](Self::continue_list).
    pub fn finish_list(self, posted: Result) -> Result {
        if self.newest.is_some() {
            self.jetty.list_end.set(self.queue.thread.ring.written() + 1);
        }
        self.finish(posted)
    }
}
