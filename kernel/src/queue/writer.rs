//! Writes entries to one hardware queue. Threads and transports both queue their SQEs here.

use aicpu_shared::sqe::{Encoder, Sqe};

use super::batch::Batch;
use super::dma::{Dma, MAX_INLINE_BYTES, MAX_SQE_BYTES};
use crate::raw::platform::{Line, caller};
use crate::raw::thread_state::ThreadState;
use crate::{LinkType, NotifyId, Result};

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
        if thread.ring.push::<WORDS>(|| batch.make_room(thread), || build(&thread.encoder)) {
            line.inspect(|line| thread.lines.record(&thread.ring, line));
            if !thread.needs_bookkeeping.get() || batch.after_entry(thread) {
                return Ok(());
            }
        }
        Err(batch.last_fault.get())
    }

    /// Queues a wait for a notify of this device, with the launch's notify timeout.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait(self, id: NotifyId) -> Result {
        self.push::<4>(|encoder| encoder.wait(id.0, self.batch.notify_timeout.get()))
    }

    /// Queues as many SDMA entries as `dma` needs, which is none for no bytes.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn sdma(self, dma: Dma, link: LinkType) -> Result {
        if !dma.is_one_sqe(MAX_INLINE_BYTES) {
            return self.split_sdma((dma.to, dma.from), dma.len, dma.opcode, link);
        }
        self.push::<8>(|encoder| dma.encode(encoder, link))
    }

    /// Takes the parts of a [`Dma`] one by one, so that the fast path keeps them in registers.
    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn split_sdma(self, (to, from): (u64, u64), len: u64, opcode: u8, link: LinkType) -> Result {
        for done in (0..len.div_ceil(MAX_SQE_BYTES)).map(|part| part * MAX_SQE_BYTES) {
            let len = MAX_SQE_BYTES.min(len - done);
            let part = Dma { to: to + done, from: from + done, len, opcode };
            self.push::<8>(|encoder| part.encode(encoder, link))?;
        }
        Ok(())
    }
}
