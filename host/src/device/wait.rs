//! Waiting for a stream. The runtime reports nothing about the queues that a kernel fills, so a
//! wait runs in slices, and polls the stream's watchers between them. While no call of ours waits,
//! the watchdog polls them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::capture::explain_replay;
use super::stream::{Loss, Pending, Seen, Stream, StreamInner};
use super::watchdog::{Watched, poll_interval};
use super::watcher::Watcher;
use crate::runtime::{DeviceId, RuntimeError, code};
use crate::{Error, Result};

/// How often the watchdog polls a stream that it always finds busy with new work.
const BUSY_POLL_INTERVAL: Duration = Duration::from_secs(1);

const WAIT_IN_CAPTURE: &str = "this call waits for a stream that is being captured; if it sets \
    something up, make it once before the capture";

/// The outcome of a wait that has not been given to the program yet.
type Waited<T = bool> = std::result::Result<T, Loss>;

impl Stream {
    /// Blocks until all queued work has run. If any of it fails, the rest is discarded.
    ///
    /// Work that was discarded before this call fails it too. Until some call has returned that
    /// error, the stream refuses new operations. Each other thread then gets the error once as well,
    /// unless new work has been queued.
    pub fn synchronize(&self) -> Result {
        let stream = &self.inner;
        let told = || stream.loss_told_to_others().map_or(Ok(()), |loss| Err(loss.report()));
        stream.synchronize().and_then(|()| told()).inspect_err(|_| stream.mark_reported())
    }
}

/// Waits inside other calls. A loss that they return still fails the next [`Stream::synchronize`].
impl StreamInner {
    pub fn synchronize(&self) -> Result {
        self.drain().map_err(Loss::report)
    }

    /// Waits at most `limit` and then polls once; returns whether the stream has drained. The
    /// caller has been waiting for `waited`.
    pub fn try_synchronize(&self, limit: Duration, waited: Duration) -> Result<bool> {
        self.as_waiter(|count| self.wait_and_poll(count, limit, waited)).map_err(Loss::report)
    }

    /// Synchronizes from a place that cannot return an error, such as `Drop`. The stream and the
    /// communicator keep a failure for later.
    pub fn synchronize_deferring_errors(&self) {
        self.drain().unwrap_or_else(|loss| loss.error.warn_if_lost());
    }

    /// Returns the error of discarded work until a wait for this stream has. An operation that was
    /// queued now would pass the missing results on to other ranks.
    pub fn ensure_intact(&self) -> Result {
        if self.pending.lock().was_polled {
            self.release_if_finished();
        }
        self.unreported_loss().1.map_or(Ok(()), |loss| Err(loss.report()))
    }

    /// Blocks until `tasks` more tasks fit. It waits only for the oldest work, because the newest
    /// may depend on something that the caller has yet to queue. A capture always has room.
    pub fn make_room(&self, tasks: u32) -> Result {
        if self.look_for_capture()?.is_some() {
            return Ok(());
        }
        let mut start = None;
        while !self.has_room(tasks) {
            let now = self.raw.device.now();
            self.try_make_room(now - *start.get_or_insert(now))?;
        }
        Ok(())
    }

    /// Waits one poll interval for the oldest checkpoint, and polls if it is not reached. The
    /// caller has been waiting for `waited`.
    pub fn try_make_room(&self, waited: Duration) -> Result<bool> {
        let oldest = self.pending.lock().checkpoints.front().and_then(|(event, _)| event.clone());
        let Some(event) = oldest else { return Ok(true) };
        let (device, interval) = (&self.raw.device, poll_interval(waited));
        let wait = |count| {
            match device.call(|runtime, id| runtime.synchronize_event(id, event.handle, interval)) {
                Ok(true) => self.loss_since(count).map_or(Ok(()), Err)?,
                Ok(false) => return self.wait_and_poll(count, Duration::ZERO, waited + interval),
                Err(error) => return Err(self.lose(count, error)),
            }
            let is_ours = |(oldest, _): &mut (Option<_>, _)| {
                oldest.as_ref().is_some_and(|oldest| Arc::ptr_eq(oldest, &event))
            };
            // The segment's resources are released outside the lock.
            let _reached = self.pending.lock().checkpoints.pop_front_if(is_ours);
            Ok(true)
        };
        self.as_waiter(wait).map_err(Loss::report)
    }

    fn drain(&self) -> Waited<()> {
        self.as_waiter(|count| {
            let (start, mut waited) = (self.raw.device.now(), Duration::ZERO);
            while !self.wait_and_poll(count, poll_interval(waited), waited)? {
                waited = self.raw.device.now() - start;
            }
            Ok(())
        })
    }

    /// Runs `wait` with the number of losses so far, unless one of them is still to be reported.
    fn as_waiter<T>(&self, wait: impl FnOnce(u64) -> Waited<T>) -> Waited<T> {
        let (count, unreported) = self.unreported_loss();
        unreported.map_or(Ok(()), Err)?;
        self.waiters.fetch_add(1, Relaxed);
        let outcome = wait(count);
        self.waiters.fetch_sub(1, Relaxed);
        outcome
    }

    /// One slice of a wait that began after `count` losses.
    fn wait_and_poll(&self, count: u64, limit: Duration, waited: Duration) -> Waited {
        let (version, watchers, helpers) = {
            let pending = self.pending.lock();
            (pending.version, pending.watchers.clone(), pending.helpers.clone())
        };
        let outcome = self.raw.synchronize(Some(limit)).and_then(|drained| {
            let check = |Stream { inner, .. }: &Stream| match drained {
                true => inner.drain(),
                false => inner
                    .as_waiter(|own| inner.wait_and_poll(own, Duration::ZERO, waited).map(drop)),
            };
            helpers.iter().try_for_each(check).map(|()| drained).map_err(|loss| loss.error)
        });
        self.loss_since(count).map_or(Ok(()), Err)?;
        let outcome = match outcome {
            Err(Error::Runtime { error, .. }) if error.code == code::STREAM_CAPTURED => {
                let error = Error::Invalid(WAIT_IN_CAPTURE.into());
                return Err(Loss { error, watchers: Vec::new(), had_own_work: false });
            }
            Err(Error::Runtime { device, error, .. }) => {
                let cause = explain_replay(self.raw.device.runtime(), DeviceId(device), &error);
                Err(cause.unwrap_or(Error::runtime(device, error)))
            }
            other => other,
        };
        // A watcher's error takes precedence, since it says more than the runtime's.
        let checked = watchers.iter().try_for_each(|(watcher, epoch)| match outcome {
            // The program may have used the results already, so they stay valid.
            Ok(true) if !self.raw.owned => Ok(()),
            Ok(true) => watcher.on_drained(*epoch),
            _ => watcher.poll(*epoch, waited + limit),
        });
        let drained = checked.and(outcome).map_err(|error| self.lose(count, error))?;
        if drained {
            self.release(version);
        }
        Ok(drained)
    }

    /// Discards the work because of `error`, unless another thread has done so since `count`.
    fn lose(&self, count: u64, error: Error) -> Loss {
        self.loss_since(count).unwrap_or_else(|| {
            let error = self.abort(error);
            let alone = Loss { error, watchers: Vec::new(), had_own_work: true };
            self.loss_since(count).unwrap_or(alone)
        })
    }
}

/// The program's own streams, whose waits we do not see.
impl StreamInner {
    /// Releases the work on the program's stream if it has run, and returns whether it has.
    pub fn release_if_finished(&self) -> bool {
        let (version, watchers, was_polled) = match &*self.pending.lock() {
            _ if self.raw.owned => return false,
            pending if pending.is_empty() => return true,
            pending => (pending.version, pending.watchers.clone(), pending.was_polled),
        };
        if self.is_being_captured() {
            return false;
        }
        // A stream that the program has aborted looks drained. Asking the kernel takes a launch,
        // so that is done only for work that was seen to take long.
        let in_doubt = match self.raw.is_drained() {
            Ok(false) => return false,
            Ok(true) => was_polled,
            Err(Error::Runtime { error: RuntimeError { code: code::BAD_HANDLE, .. }, .. }) => true,
            // The capture has only just begun.
            Err(Error::Runtime { error, .. }) if error.code == code::STREAM_CAPTURED => {
                return false;
            }
            Err(error) => {
                self.on_task_failure(error);
                return true;
            }
        };
        let unfinished = |(watcher, epoch): &(Arc<dyn Watcher>, u64)| {
            watcher.is_unfinished(*epoch, self.raw.handle)
        };
        if in_doubt && watchers.iter().any(unfinished) && self.pending.lock().version == version {
            self.abandon();
        }
        self.release(version);
        self.pending.lock().is_empty()
    }

    /// Discards the work because the program has aborted or destroyed the stream.
    pub fn abandon(&self) {
        self.abort(Error::Invalid("the program gave up its stream".into()));
    }

    /// Discards the rest of the work after the runtime has reported `error`, and looks for its cause.
    pub fn on_task_failure(&self, error: Error) {
        let watchers = self.pending.lock().watchers.clone();
        let polled = watchers.iter().try_for_each(|(own, epoch)| own.poll(*epoch, Duration::ZERO));
        self.abort(polled.err().unwrap_or(error));
    }
}

/// Polling for a program that is not in a wait of ours.
impl StreamInner {
    /// Polls once, and discards the work if it has failed.
    pub fn poll(&self) {
        if !self.release_if_finished() {
            self.poll_unfinished(self.observe().0);
        }
    }

    /// Notes that the work is unfinished. It returns for how long none has been added, and whether
    /// a poll is due. A poll takes a launch, so a stream that keeps getting work is polled seldom.
    fn observe(&self) -> (Duration, bool) {
        let now = self.raw.device.now();
        let mut pending = self.pending.lock();
        let (version, before) = (pending.version, pending.seen);
        let unchanged = before.filter(|seen| seen.version == version);
        let not_due = before.filter(|seen| unchanged.is_none() && now < seen.poll_due);
        let since = unchanged.map_or(now, |seen| seen.since);
        let poll_due = not_due.map_or(now + BUSY_POLL_INTERVAL, |seen| seen.poll_due);
        pending.seen = (!pending.is_empty()).then_some(Seen { version, since, poll_due });
        (now.saturating_sub(since), before.is_some() && not_due.is_none())
    }

    fn poll_unfinished(&self, waited: Duration) {
        let count = self.losses.with(|losses| losses.count);
        let mut pending = self.pending.lock();
        let watchers = pending.watchers.clone();
        pending.was_polled = !watchers.is_empty();
        drop(pending);
        if self.raw.owned && !self.is_being_captured() {
            let _ = self.wait_and_poll(count, Duration::ZERO, waited);
            return;
        }
        // A wait would take an error that the program's own wait should get, so this only queries.
        let polled = watchers.iter().try_for_each(|(watcher, epoch)| watcher.poll(*epoch, waited));
        if let Some(error) = polled.err().filter(|_| !self.raw.is_drained().unwrap_or(false)) {
            self.lose(count, error);
        }
    }
}

impl Watched for StreamInner {
    fn check(&self) -> Option<Duration> {
        self.release_if_finished();
        let (waited, is_due) = self.observe();
        if is_due && self.waiters.load(Relaxed) == 0 {
            self.poll_unfinished(waited);
        }
        // The lock is taken first, so that a watcher which is added now puts the stream back.
        let mut watchlist = self.watchlist.lock();
        let (_, listed) = watchlist.as_mut()?;
        *listed = !self.pending.lock().watchers.is_empty();
        listed.then_some(waited)
    }
}

impl Drop for StreamInner {
    fn drop(&mut self) {
        if self.pending.get_mut().tasks() == 0 || self.release_if_finished() {
            return;
        }
        if self.is_being_captured() {
            tracing::warn!(
                "a stream is dropped in a capture, so what its earlier work uses is never freed"
            );
            let Pending { checkpoints, latest, .. } = self.pending.get_mut().take();
            return std::mem::forget((checkpoints, latest));
        }
        if std::thread::panicking() {
            self.abort(Error::Invalid("its thread panicked".into()));
            return;
        }
        // Work that was queued after a loss still has to be waited for.
        self.mark_reported();
        self.synchronize_deferring_errors();
    }
}
