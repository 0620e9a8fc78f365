//! Noticing that a rank has failed, stopping it, and suspending and resuming it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use aicpu_shared::control::{Abort, Poll};

use crate::context::Tables;
use crate::diagnosis::{self, CauseKind, Diagnosis};
use aicpu_runtime::require;

use crate::rank::Rank;
use crate::stream::{self, Stream};
use crate::{Error, Result};

#[derive(Default)]
pub struct Health {
    /// Counts suspensions. Work from an earlier epoch was discarded.
    epoch: u64,
    suspended: bool,
    stopped: bool,
    /// Whether a call has returned the communicator's failure.
    reported: bool,
    /// That failure, if so far only a `drop` has met it.
    unheard: Option<Error>,
    /// The streams that may have its work.
    streams: Vec<Weak<stream::Shared>>,
}

impl Drop for Health {
    fn drop(&mut self) {
        if let Some(error) = &self.unheard {
            tracing::warn!("work that nobody waited for has failed: {error}");
        }
    }
}

impl Rank {
    pub(crate) fn has_reported_failure(&self) -> bool {
        self.health.lock().reported
    }

    pub(crate) fn keep_unheard(&self, error: &Error) {
        self.health.lock().unheard = Some(error.clone());
    }

    pub(crate) fn take_unheard(&self) -> Option<Error> {
        self.health.lock().unheard.take()
    }

    fn report(&self, failure: Error) -> Error {
        let mut health = self.health.lock();
        (health.reported, health.unheard) = (true, None);
        failure
    }

    /// Waits for the streams that still have this rank's work and that only it may be holding.
    pub(crate) fn drain_host_threads(&self) {
        let owned = self.threads.lock().host_streams();
        let mut busy = self.busy_streams();
        busy.retain(|busy| owned.iter().any(|stream| stream.is(&Arc::downgrade(busy))));
        busy.iter().for_each(|stream| stream.synchronize_unheard());
    }

    /// Makes waits for `stream` poll this rank.
    pub(crate) fn watch_from(self: &Arc<Self>, stream: &Stream) {
        let mut health = self.health.lock();
        if !health.streams.iter().any(|known| stream.is(known)) {
            health.streams.retain(|known| known.strong_count() > 0);
            health.streams.push(stream.downgrade());
        }
        let epoch = health.epoch;
        drop(health);
        stream.watch(self, epoch);
    }

    /// Refuses if the communicator has failed or this rank is suspended.
    pub(crate) fn ensure_ready(&self) -> Result {
        self.world.ensure_whole().map_err(|failure| self.report(failure))?;
        if self.health.lock().suspended { Err(self.suspended()) } else { Ok(()) }
    }

    fn suspended(&self) -> Error {
        Error::suspended(self.number())
    }

    fn ensure_epoch(&self, epoch: u64) -> Result {
        self.world.ensure_healthy()?;
        if self.health.lock().epoch == epoch { Ok(()) } else { Err(self.suspended()) }
    }

    /// A stream with work from `epoch` has drained, though perhaps only by being aborted.
    pub(crate) fn after_success(&self, epoch: u64) -> Result {
        self.context.collect_logs()?;
        self.ensure_epoch(epoch)
    }

    /// Asks the device about the queues that the runtime reports nothing of.
    pub(crate) fn poll(&self, epoch: u64, waited: Duration) -> Result {
        self.world.ensure_whole()?;
        self.ensure_epoch(epoch)?;
        let status = self.context.control(&Poll {}, Tables::default())?;
        if status.suspended != 0 {
            self.suspend();
            return Err(self.suspended());
        }
        if status.failure.fault.fault().is_some() {
            diagnosis::explain_failure(self);
        } else {
            diagnosis::look_for_hang(self, waited);
        }
        self.world.ensure_healthy()
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.health.lock().epoch
    }

    /// A stream with work from `epoch` has been aborted because of `error`.
    pub(crate) fn lose_work(&self, epoch: u64, error: &Error) -> Error {
        if self.epoch() == epoch { self.fail_with(error) } else { error.clone() }
    }

    pub(crate) fn fail_with(&self, error: &Error) -> Error {
        if let Error::Runtime { error, .. } = error
            && let Some(diagnosis) = diagnosis::explain_host_task(self, error)
        {
            return self.fail(diagnosis);
        }
        let kind = if matches!(error, Error::Runtime { .. }) {
            CauseKind::Runtime
        } else {
            CauseKind::Crash
        };
        self.fail(Diagnosis::plain(
            kind,
            [self.number()],
            format!("rank {} lost its queued work: {error}", self.number()),
        ))
    }

    /// Fails the communicator and stops this rank; gives the communicator's first failure.
    pub(crate) fn fail(&self, diagnosis: Diagnosis) -> Error {
        let error = self.world.fail(diagnosis);
        self.stop(Abort { suspend: 0 });
        self.report(error)
    }

    /// Afterwards nothing of this rank runs, so its memory can go.
    fn stop(&self, abort: Abort) {
        // The lock makes a second caller wait until the first has finished.
        let threads = self.threads.lock();
        if std::mem::replace(&mut self.health.lock().stopped, true) {
            return;
        }
        let streams = self.busy_streams();
        streams.iter().for_each(|stream| stream.raw.abort());
        if let Err(error) = self.context.control(&abort, Tables::default()) {
            tracing::warn!("a kernel may still be running, so its memory is never freed: {error}");
            std::mem::forget(self.world.rank(self.number()));
        }
        threads.stop_queues();
        // Dropping the last handle of a stream may come back here.
        drop(threads);
    }

    pub(crate) fn busy_streams(&self) -> Vec<Arc<stream::Shared>> {
        let streams = self.health.lock().streams.clone();
        streams.iter().filter_map(Weak::upgrade).filter(|stream| stream.serves(self)).collect()
    }

    pub(crate) fn suspend(&self) {
        let mut health = self.health.lock();
        health.epoch += u64::from(!health.suspended);
        health.suspended = true;
        drop(health);
        self.stop(Abort { suspend: 1 });
    }

    pub(crate) fn resume(&self) -> Result {
        self.world.ensure_healthy()?;
        require!(self.health.lock().suspended, "rank {} is not suspended", self.number());
        for stream in self.busy_streams() {
            stream.give_up(self.suspended());
        }
        // A notify may be reset only once no rank can record it, and used only once it is reset.
        self.meet_to_resume(true)?;
        self.rebuild().map_err(|error| self.fail_with(&error))?;
        self.meet_to_resume(false)?;
        self.health.lock().suspended = false;
        Ok(())
    }

    fn meet_to_resume(&self, clear_ledger: bool) -> Result {
        let limit = self.context.options.timeout;
        let peers = self.world.barrier(self.number(), limit.duration(), clear_ledger)?;
        if peers.is_empty() {
            return Ok(());
        }
        Err(self.fail(Diagnosis::plain(
            CauseKind::Absent,
            peers,
            format!("not every rank came to resume with rank {}", self.number()),
        )))
    }

    fn rebuild(&self) -> Result {
        let (mut threads, context) = (self.threads.lock(), &self.context);
        let mut notifies = self.world.endpoint(self.number()).all_notifies();
        notifies.extend([context.go.clone(), context.done.clone()]);
        notifies.extend(threads.all_notifies());
        let handles = Vec::from_iter(notifies.iter().map(|notify| notify.handle));
        self.device().call(|runtime, id| runtime.reset_notifies(id, &handles))?;

        context.initialise(&self.world)?;
        self.health.lock().stopped = false;
        self.history.lock().launched = 0;
        threads.reopen(context)?;
        self.channels.lock().install(context)
    }
}
