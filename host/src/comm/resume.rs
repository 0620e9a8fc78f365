//! Resuming a suspended rank.

use super::Rank;
use crate::device::Notify;
use crate::{CauseKind, Diagnosis, Error, Result, require};

impl Rank {
    pub fn resume(&self) -> Result {
        self.world.job.ensure_healthy()?;
        require!(self.health.lock().suspended, "rank {} is not suspended", self.number());
        for stream in self.busy_streams() {
            stream.abort(Error::suspended(self.number()));
        }
        self.abort_replays();
        // A notify may be cleared only once no rank can record it. A channel can be connected again
        // only once both of its ends are clear, and used only once both ranks have connected it.
        self.resume_barrier(true)?;
        let given_up = self.endpoint().clear_ends().map_err(|error| self.fail_with(&error))?;
        self.resume_barrier(false)?;
        self.rebuild().map_err(|error| self.fail_with(&error))?;
        self.resume_barrier(false)?;
        drop(given_up);
        self.health.lock().suspended = false;
        Ok(())
    }

    fn resume_barrier(&self, clear_calls: bool) -> Result {
        let (own, limit) = (self.number(), self.context.options.timeout.duration());
        let missing = self.world.job.barrier(own, limit, clear_calls)?;
        if missing.is_empty() {
            return Ok(());
        }
        let message = format!("not every rank came to resume with rank {own}");
        Err(self.fail(Diagnosis::plain(CauseKind::Absent, missing, message)))
    }

    /// Resets the rank's own notifies, and sets the kernel up again with the same threads and
    /// channels.
    fn rebuild(&self) -> Result {
        self.endpoint().reconnect(&*self.world)?;
        let (mut threads, context) = (self.threads.lock(), &self.context);
        let mut notifies = vec![context.go.clone(), context.done.clone()];
        notifies.extend(threads.all_notifies());
        Notify::reset_all(self.device(), &notifies)?;
        context.initialise()?;
        self.health.lock().stopped = false;
        self.history.lock().launched = 0;
        threads.reopen(context)?;
        self.install(&self.channels.lock())
    }
}
