//! What a hosted thread needs in place of a ring that the kernel can read.

use super::batch::{Batch, Hosting};
use super::dma::Dma;
use super::writer::Queue;
use crate::raw::thread_state::ThreadState;
use crate::{Fault, NotifyId, Result, Timeout};

impl<'a> Batch<'a> {
    fn hosting(&self) -> Result<&'a Hosting<'a>> {
        self.hosting.ok_or(Fault::NoSuchThread { handle: 0 })
    }

    /// HCCL's handle of the thread that has the notify `id`, and the notify's index there.
    #[inline(always)]
    pub fn owner_of(&self, id: NotifyId) -> Result<(u64, u32)> {
        let (slot, index) = id.slot_and_index();
        let owner = self.hosting()?.threads.at(slot).and_then(ThreadState::hosted);
        Ok((owner.ok_or(Fault::NoSuchThread { handle: slot as u64 })?.get(), index))
    }

    /// Blocks until a hosted thread has run its tasks, by polling a word that it then sets.
    /// `HcommThreadJoin` exists only on A5, and an abort could not end it.
    #[inline(never)]
    pub fn join_hosted(&self, thread: &'a ThreadState, timeout: Timeout) -> Result {
        let Hosting { one, drained, .. } = *self.hosting()?;
        // Nothing tells the kernel that one of HCCL's queues has failed, so there is always a limit.
        let timeout = if timeout == Timeout::Never { self.queue_timeout.get() } else { timeout };
        drained.store(0, 0_u32)?;
        Queue { batch: self, thread }.copy(Dma::new(drained, one, None)?)?;
        if self.poll(timeout, || Ok(drained.peek::<u32>(0)? != 0))? {
            return Ok(());
        }
        Err(self.health.fail(Fault::JoinTimeout { seconds: timeout.to_wire().into() }, None))
    }
}
