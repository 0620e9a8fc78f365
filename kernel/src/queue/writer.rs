//! Queues tasks on one thread, for threads and transports alike. A task is an entry in the thread's
//! ring, or on the hosted transport a call of one of HCCL's primitives.

use aicpu_shared::sqe::{Encoder, Sqe, UbDoorbell};

use super::batch::Batch;
use super::dma::{Dma, MAX_INLINE_BYTES};
use crate::raw::platform::{Line, caller};
use crate::raw::primitives::ThreadHandle;
use crate::raw::thread_state::ThreadState;
use crate::{LinkType, NotifyId, Reduction, Result};

/// Builds an entry. It should capture by value, so that the fast path keeps its operands in registers.
pub trait Build: Copy + Fn(&Encoder) -> Sqe {}
impl<F: Copy + Fn(&Encoder) -> Sqe> Build for F {}

/// One thread's hardware queue, as part of a launch's batch.
#[derive(Clone, Copy)]
pub struct Queue<'l, 'a> {
    pub batch: &'l Batch<'a>,
    pub thread: &'a ThreadState,
}

impl Queue<'_, '_> {
    /// Queues the entry that `build` returns. `WORDS` is as for `Ring::push`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn push<const WORDS: usize>(self, build: impl Build) -> Result {
        self.push_from::<WORDS>(caller(), build)
    }

    /// As [`push`](Self::push), for an entry that findings and diagnoses attribute to `line`.
    #[inline(always)]
    pub fn push_from<const WORDS: usize>(self, line: Line, build: impl Build) -> Result {
        if self.push_fast::<WORDS>(line, build) {
            return Ok(());
        }
        self.outcome(self.push_entry_slowly(line, &build(&self.thread.encoder)))
    }

    /// Queues a UB doorbell with all the bookkeeping, and returns whether it has succeeded.
    #[inline(never)]
    pub(super) fn push_doorbell(self, line: Line, doorbell: UbDoorbell) -> bool {
        push_slowly::<4>(self, line, move |_| doorbell.sqe())
    }

    /// Waits until the next entry can be written at once.
    pub fn reserve_slot(self) -> Result {
        self.outcome(self.thread.ring.is_below_limit() || self.batch.make_room(self.thread))
    }

    /// The kinds of task that are rare, or that have no primitive, share this slow path.
    #[inline(never)]
    fn push_entry_slowly(self, line: Line, entry: &Sqe) -> bool {
        push_slowly::<8>(self, line, |_| *entry)
    }

    /// Queues one task: the entry that `build` returns, or on a hosted thread a call of `primitive`.
    ///
    /// A hosted thread's ring is always at its limit, so a native one looks for the transport only
    /// when it leaves the fast path.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn task<const WORDS: usize>(
        self,
        build: impl Build,
        primitive: impl FnOnce(ThreadHandle) -> Result,
    ) -> Result {
        let line = caller();
        if self.push_fast::<WORDS>(line, build) {
            return Ok(());
        }
        let has_succeeded = match self.thread.hosted() {
            Some(handle) => {
                primitive(handle)?;
                self.count_primitive()
            }
            None => push_slowly::<WORDS>(self, line, move |encoder| build(encoder)),
        };
        self.outcome(has_succeeded)
    }

    /// Does the bookkeeping for a task that a primitive has queued.
    #[inline(always)]
    pub fn after_primitive(self) -> Result {
        self.outcome(self.count_primitive())
    }

    #[inline(always)]
    fn count_primitive(self) -> bool {
        let Self { batch, thread } = self;
        thread.hosted_tasks.update(|tasks| tasks.wrapping_add(1));
        thread.ring.is_fast_path_open() || batch.after_primitive(thread)
    }

    #[inline(always)]
    pub(super) fn push_fast<const WORDS: usize>(self, line: Line, build: impl Build) -> bool {
        let is_written = self.thread.ring.push_fast::<WORDS>(
            #[inline(always)]
            || build(&self.thread.encoder),
        );
        if is_written {
            self.attribute_to(line);
        }
        is_written
    }

    #[inline(always)]
    fn attribute_to(self, line: Line) {
        line.inspect(|line| self.thread.lines.record(&self.thread.ring, line));
    }

    /// The result of a slow path, which leaves its fault in the batch.
    #[inline(always)]
    pub fn outcome(self, has_succeeded: bool) -> Result {
        if has_succeeded { Ok(()) } else { Err(self.batch.last_fault.get()) }
    }

    /// Queues a wait for one of this thread's notifies, with the launch's notify timeout.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait(self, id: NotifyId) -> Result {
        let batch = self.batch;
        self.task::<2>(
            move |encoder| encoder.wait(id.0, batch.notify_timeout.get()),
            |thread| thread.wait(id.slot_and_index().1, batch.notify_timeout.get().seconds()),
        )
    }

    /// Queues a copy or a reduction within this device.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn copy(self, dma: Dma) -> Result {
        if !dma.is_one_sqe(MAX_INLINE_BYTES) {
            let Dma { to, from, len, reduce } = dma;
            return self.copy_in_parts(to, from, len, reduce.as_ref());
        }
        self.copy_part(dma)
    }

    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn copy_part(self, dma: Dma) -> Result {
        self.task::<8>(
            dma.builder(LinkType::OnChip),
            #[inline(always)]
            move |thread| thread.copy(dma.operands()),
        )
    }

    /// Takes the fields of a [`Dma`] one by one, so that the fast path keeps them in registers.
    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn copy_in_parts(self, to: u64, from: u64, len: u64, reduce: Option<&Reduction>) -> Result {
        for part in (Dma { to, from, len, reduce: reduce.copied() }).parts() {
            self.copy_part(part)?;
        }
        Ok(())
    }
}

/// Writes an entry that needs bookkeeping afterwards, and perhaps room first. There is one copy of
/// this for each kind of task, however many places queue that kind. Its only calls are in tail
/// position, so it saves no registers.
#[inline(never)]
fn push_slowly<const WORDS: usize>(queue: Queue, line: Line, build: impl Build) -> bool {
    let Queue { batch, thread } = queue;
    if !thread.ring.push::<WORDS>(|| build(&thread.encoder)) {
        return make_room_and_push::<WORDS>(queue, line, build);
    }
    queue.attribute_to(line);
    batch.after_entry(thread)
}

#[cold]
#[inline(never)]
fn make_room_and_push<const WORDS: usize>(queue: Queue, line: Line, build: impl Build) -> bool {
    queue.batch.make_room(queue.thread) && push_slowly::<WORDS>(queue, line, build)
}
