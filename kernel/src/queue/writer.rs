//! Queues tasks on one thread, for threads and transports alike. A task is an entry in the thread's
//! ring, or on the hosted transport a call of one of HCCL's primitives.

use aicpu_shared::sqe::{Encoder, Sqe};

use super::batch::Batch;
use super::dma::{Dma, MAX_INLINE_BYTES};
use crate::raw::platform::{Line, caller};
use crate::raw::primitives::ThreadHandle;
use crate::raw::thread_state::ThreadState;
use crate::{LinkType, NotifyId, Reduction, Result};

/// One thread's hardware queue, as part of a launch's batch.
#[derive(Clone, Copy)]
pub struct Queue<'l, 'a> {
    pub batch: &'l Batch<'a>,
    pub thread: &'a ThreadState,
}

impl Queue<'_, '_> {
    /// Queues the entry that `build` returns. Its words from index `WORDS` on must be zero.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn push<const WORDS: usize>(self, build: impl FnOnce(&Encoder) -> Sqe) -> Result {
        self.push_from::<WORDS>(caller(), build)
    }

    /// As [`push`](Self::push), for an entry that findings and diagnoses attribute to `line`.
    #[inline(always)]
    pub fn push_from<const WORDS: usize>(
        self,
        line: Line,
        build: impl FnOnce(&Encoder) -> Sqe,
    ) -> Result {
        let Self { batch, thread } = self;
        let make_room = || if batch.make_room(thread) { Ok(()) } else { Err(()) };
        let written = thread.ring.push::<WORDS, _>(make_room, || build(&thread.encoder));
        self.after_task(written.is_ok(), line)
    }

    /// Queues one task: the entry that `build` returns, or on a hosted thread a call of `primitive`.
    ///
    /// A hosted thread's ring is always at its limit, so a native one looks for the transport only
    /// when it has to make room.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn task<const WORDS: usize>(
        self,
        build: impl FnOnce(&Encoder) -> Sqe,
        primitive: impl FnOnce(ThreadHandle) -> Result,
    ) -> Result {
        let Self { batch, thread } = self;
        let written = thread.ring.push::<WORDS, _>(
            #[inline(always)]
            || {
                unlikely();
                match thread.hosted() {
                    None if batch.make_room(thread) => Ok(()),
                    hosted => Err(hosted),
                }
            },
            #[inline(always)]
            || build(&thread.encoder),
        );
        match written {
            Err(Some(handle)) => {
                primitive(handle)?;
                self.after_primitive()
            }
            written => self.after_task(written.is_ok(), caller()),
        }
    }

    /// Does the bookkeeping for a task that a primitive has queued.
    #[inline(always)]
    pub fn after_primitive(self) -> Result {
        self.thread.hosted_tasks.update(|tasks| tasks.wrapping_add(1));
        self.after_task(true, None)
    }

    #[inline(always)]
    fn after_task(self, is_queued: bool, line: Line) -> Result {
        let Self { batch, thread } = self;
        if is_queued {
            line.inspect(|line| thread.lines.record(&thread.ring, line));
            if !thread.needs_bookkeeping.get() || batch.after_entry(thread) {
                return Ok(());
            }
        }
        Err(batch.last_fault.get())
    }

    /// Queues a wait for one of this thread's notifies, with the launch's notify timeout.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait(self, id: NotifyId) -> Result {
        let timeout = || self.batch.notify_timeout.get();
        self.task::<4>(
            |encoder| encoder.wait(id.0, timeout()),
            |thread| thread.wait(id.slot_and_index().1, timeout().seconds()),
        )
    }

    /// Queues a copy or a reduction within this device.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn copy(self, dma: Dma) -> Result {
        if !dma.is_one_sqe(MAX_INLINE_BYTES) {
            return self.copy_in_parts(dma.to, dma.from, dma.len, dma.reduce);
        }
        self.copy_part(dma)
    }

    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn copy_part(self, dma: Dma) -> Result {
        self.task::<8>(
            #[inline(always)]
            |encoder| dma.encode(encoder, LinkType::OnChip),
            #[inline(always)]
            move |thread| thread.copy(dma.operands()),
        )
    }

    /// Takes the fields of a [`Dma`] one by one, so that the fast path keeps them in registers.
    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn copy_in_parts(self, to: u64, from: u64, len: u64, reduce: Option<Reduction>) -> Result {
        for part in (Dma { to, from, len, reduce }).parts() {
            self.copy_part(part)?;
        }
        Ok(())
    }
}

/// Tells the optimiser that the branch which calls this is seldom taken.
#[cold]
#[inline(always)]
fn unlikely() {}
