//! What a stream asks of the ranks whose work is on it.

use std::time::Duration;

use aicpu_shared::control::Poll;
use aicpu_shared::launch::{Args, Header};

use super::world::Inspect;
use super::{Rank, diagnose};
use crate::device::{RawStream, Watcher};
use crate::diagnosis::Awaits;
use crate::runtime::{StreamHandle, StreamTask};
use crate::{Error, Result, ThreadId, Timeout};

impl Watcher for Rank {
    /// Asks the kernel about its queues, and diagnoses a fault or a hang.
    fn poll(&self, epoch: u64, waited: Duration) -> Result {
        self.world.job.ensure_peers_alive()?;
        self.ensure_epoch(epoch)?;
        let status = self.context.control(&Poll {})?;
        if status.suspended != 0 {
            self.suspend();
            return Err(Error::suspended(self.number()));
        }
        match status.failure.fault.fault() {
            _ if self.world.hosting.is_some() => {
                self.find_hosted_failure(&status).map(|found| self.world.job.fail(found));
            }
            Some(_) => diagnose::on_kernel_fault(&self.world, self.number()),
            None => diagnose::check_for_hang(&self.world, self.number(), waited),
        }
        self.world.job.ensure_healthy()
    }

    fn on_drained(&self, epoch: u64) -> Result {
        self.context.collect_logs()?;
        self.ensure_epoch(epoch)
    }

    fn is_unfinished(&self, epoch: u64, stream: StreamHandle) -> bool {
        let Ok(snapshot) = self.snapshot() else { return true };
        // An operation's last entry is the record of `done`, so one that still waits has not ended.
        let waits = snapshot
            .queues
            .iter()
            .any(|queue| ThreadId(queue.thread).slot() == 0 && queue.awaits != Awaits::Nothing);
        let history = self.history.lock();
        // After a replay the kernel's number does not show how far the streams have got.
        if history.is_captured(snapshot.started) {
            return false;
        }
        let unfinished = snapshot.started + u64::from(!waits)..=history.launched;
        unfinished
            .rev()
            .map_while(|sequence| history.get(sequence))
            .any(|operation| operation.stream == stream && operation.launched_in == Some(epoch))
    }

    fn on_lost(&self, epoch: u64, error: &Error) -> Error {
        if self.epoch() != epoch {
            return error.clone();
        }
        let job = &self.world.job;
        let failure = job.ensure_healthy().err();
        let failure = failure.unwrap_or_else(|| job.fail(self.explain_loss(error)));
        self.defer_failure(&failure);
        failure
    }

    fn stop(&self, epoch: u64) {
        match self.world.job.ensure_healthy() {
            Err(failure) if self.epoch() == epoch => self.halt(epoch, &failure),
            _ => self.stop_kernel(epoch, &Error::suspended(self.number())),
        }
    }

    fn on_reported(&self) {
        let _ = self.world.job.ensure_healthy().map_err(|failure| self.mark_reported(failure));
    }

    fn has_restarted(&self, epoch: u64) -> bool {
        self.health.lock().last_used_epoch > epoch
    }

    /// Every entry point fails if its launch block names no communicator, and touches nothing.
    fn enqueue_failure(&self, stream: &RawStream) -> Result {
        let (function, block) =
            (self.context.kernel.function(Poll::ENTRY)?, &[0; size_of::<Header>()]);
        stream.enqueue(StreamTask::Launch { function, block, limit: Timeout::Never })
    }
}
