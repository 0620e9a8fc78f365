//! Discarding a stream's work, so that whoever waits for it gets an error.
//!
//! An aborted stream looks drained. So the stream remembers the loss until a wait of ours has
//! returned it, and on the program's own stream a failing task is left for the runtime's waits.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::stream::{Loss, Losses, Pending, StreamInner};
use super::watcher::Watcher;
use crate::runtime::{RuntimeError, code};
use crate::{Error, Result};

/// How long to wait for the failing task, and for the program's tasks around it.
const FAILING_TASK_LIMIT: Duration = Duration::from_secs(1);

/// Work that has been taken off its stream. Dropping this stops everything that could still touch
/// the work's resources, and only then releases them.
pub struct Discarded {
    error: Error,
    work: Pending,
}

impl Drop for Discarded {
    fn drop(&mut self) {
        for helper in &self.work.helpers {
            helper.inner.abort(self.error.clone());
        }
        for (watcher, epoch) in &self.work.watchers {
            watcher.on_lost(*epoch, &self.error);
            watcher.stop(*epoch);
        }
    }
}

impl Loss {
    /// Returns the error for a call to give to the program, once the work has been stopped.
    pub fn report(self) -> Error {
        for (watcher, epoch) in self.live_watchers() {
            watcher.on_lost(epoch, &self.error);
            watcher.stop(epoch);
            watcher.on_reported();
        }
        self.error
    }

    fn live_watchers(&self) -> impl Iterator<Item = (Arc<dyn Watcher>, u64)> {
        self.watchers.iter().filter_map(|(watcher, epoch)| Some((watcher.upgrade()?, *epoch)))
    }

    /// Whether the program gave up all of this work itself, and has started again since.
    fn is_superseded(&self) -> bool {
        let restarted = self.live_watchers().filter(|(own, epoch)| own.has_restarted(*epoch));
        matches!(self.error, Error::Suspended { .. })
            && !self.had_own_work
            && restarted.count() == self.watchers.len()
    }
}

impl StreamInner {
    /// Discards the queued work because of `error`, and returns the error that waits will get.
    pub fn abort(&self, error: Error) -> Error {
        let watchers = self.pending.lock().watchers.clone();
        let errors = watchers.iter().map(|(watcher, epoch)| watcher.on_lost(*epoch, &error));
        // If `error` has a diagnosis it is the cause, and the watchers' errors only follow from it.
        let first = Vec::from_iter(errors).into_iter().next();
        let error = first.filter(|_| error.diagnosis().is_none()).unwrap_or(error);
        drop(self.discard(&error));
        error
    }

    /// Aborts the runtime's stream, unless it has no work of ours.
    pub fn discard(&self, error: &Error) -> Option<Discarded> {
        let work = self.losses.with(|losses| {
            let work = Some(self.pending.lock().take()).filter(|work| !work.is_empty())?;
            let watchers = work.watchers.iter().map(|(own, epoch)| (Arc::downgrade(own), *epoch));
            let (error, had_own_work) = (error.clone(), work.has_own_work);
            let mut loss = Loss { error, watchers: watchers.collect(), had_own_work };
            if let Some(earlier) = losses.last.take().filter(|_| losses.unreported) {
                loss.watchers.extend(earlier.watchers);
                loss.had_own_work |= earlier.had_own_work;
            }
            (losses.last, losses.unreported, losses.told) = (Some(loss), true, None);
            losses.count += 1;
            losses.in_progress += 1;
            Some(work)
        })?;
        if !self.raw.owned {
            self.owner.announce_failure(error);
        }
        self.raw.abort();
        if let Some((watcher, _)) = work.watchers.first().filter(|_| !self.raw.owned) {
            self.leave_failing_task(watcher).unwrap_or_else(Error::warn_if_lost);
        }
        self.losses.update(|losses| losses.in_progress -= 1);
        Some(Discarded { error: error.clone(), work })
    }

    /// The abort fails only the waits that have begun. This makes the next one fail too.
    fn leave_failing_task(&self, watcher: &Arc<dyn Watcher>) -> Result {
        watcher.enqueue_failure(&self.raw)?;
        let (device, start) = (&self.raw.device, self.raw.device.now());
        // A runtime that stops at the first failure reports it to a query too.
        while !self.raw.is_drained().unwrap_or(true) {
            let waited = device.now() - start;
            if waited > FAILING_TASK_LIMIT {
                tracing::warn!("a stream is still busy after its abort, so a kernel stays loaded");
                std::mem::forget(watcher.clone());
                break;
            }
            device.sleep(waited.max(Duration::from_micros(50)));
        }
        Ok(())
    }

    /// Returns how often work has been discarded, and the loss that no wait has reported yet.
    pub(super) fn unreported_loss(&self) -> (u64, Option<Loss>) {
        let unreported = |losses: &mut Losses| losses.last.clone().filter(|_| losses.unreported);
        let (count, loss) = self.settled_losses(|losses| (losses.count, unreported(losses)));
        if !loss.as_ref().is_some_and(Loss::is_superseded) {
            return (count, loss);
        }
        self.losses.with(|losses| losses.unreported &= losses.count != count);
        if !self.raw.owned {
            self.owner.withdraw_failure();
            // This takes the error of the failing task, unless the program's own wait has.
            match self.raw.synchronize(Some(FAILING_TASK_LIMIT)) {
                Err(Error::Runtime {
                    error: RuntimeError { code: code::KERNEL_FAILED, .. },
                    ..
                }) => {}
                other => other.map(drop).unwrap_or_else(Error::warn_if_lost),
            }
        }
        (count, None)
    }

    /// The latest loss, if work has been discarded more than `count` times.
    pub(super) fn loss_since(&self, count: u64) -> Option<Loss> {
        self.settled_losses(|losses| losses.last.clone().filter(|_| losses.count > count))
    }

    /// Notes that a wait for this stream has returned an error to the program.
    pub fn mark_reported(&self) {
        self.settled_losses(|losses| {
            if std::mem::take(&mut losses.unreported) {
                losses.told = Some(Vec::new());
            }
            let own = thread::current().id();
            losses
                .told
                .iter_mut()
                .filter(|told| !told.contains(&own))
                .for_each(|told| told.push(own));
        });
    }

    /// The loss of the stream's latest work, if only other threads have been told of it.
    pub(super) fn loss_told_to_others(&self) -> Option<Loss> {
        let is_news = |told: &Vec<_>| !told.contains(&thread::current().id());
        let loss = self.losses.with(|losses| {
            losses.told.as_ref().filter(|told| is_news(told)).and(losses.last.clone())
        });
        loss.filter(|loss| !loss.is_superseded())
    }

    fn settled_losses<R>(&self, action: impl Fn(&mut Losses) -> R) -> R {
        self.losses.wait(|losses| (losses.in_progress == 0).then(|| action(losses)))
    }
}
