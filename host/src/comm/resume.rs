//! Resuming a suspended rank.

use super::Rank;
use crate::{CauseKind, Diagnosis, Error, Result, require};

impl Rank {
    pub fn resume(&self) -> Result {
        self.world.job.ensure_healthy()?;
        require!(self.health.lock().suspended, "rank {} is not suspended", self.number());
        for stream in self.busy_streams() {
            stream.abort(Error::suspended(self.number()));
        }
        // A notify may be reset only once no rank can record it, and used only once it is reset.
        self.resume_barrier(true)?;
        self.rebuild().map_err(|error| self.fail_with(&error))?;
        self.resume_barrier(false)?;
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

    /// Resets every notify, and sets the kernel up again with the same threads and channels.
    fn rebuild(&self) -> Result {
        let (mut threads, context) = (self.threads.lock(), &self.context);
        let mut notifies = Vec::from_iter(self.endpoint().ends().flat_map(|(_, local)| local));
        notifies.extend([context.go.clone(), context.done.clone()]);
        notifies.extend(threads.all_notifies());
        let handles = Vec::from_iter(notifies.iter().map(|notify| notify.handle));
        self.device().call(|runtime, id| runtime.reset_notifies(id, &handles))?;
        context.initialise()?;
        self.health.lock().stopped = false;
        self.history.lock().launched = 0;
        threads.reopen(context)?;
        self.install(&self.channels.lock())
    }
}
