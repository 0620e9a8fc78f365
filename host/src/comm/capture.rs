//! Watching over operations that the program has captured in graphs.
//!
//! We are not told when a graph is replayed, or on which stream. So the watchdog polls the rank for
//! as long as one of its graphs exists, and after a failure it aborts the graphs instead of streams.

use std::time::Duration;

use super::Rank;
use super::world::Inspect;
use crate::device::{Replayed, Watched, Watcher};
use crate::diagnosis::Awaits;
use crate::{Error, Result};

/// The least time between two polls by the watchdog, which may come sooner for a stream's sake.
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// The watchdog checks work that has waited this long twice a second.
const IDLE_AGE: Duration = Duration::from_secs(16);

impl Rank {
    /// The entries that the rank's queues wait in. A hosted rank has no queues of its own.
    fn waiting_entries(&self) -> Result<Vec<u32>> {
        if self.world.hosting.is_some() {
            return Ok(Vec::new());
        }
        let queues = self.snapshot()?.queues.into_iter();
        Ok(queues.filter(|it| it.awaits != Awaits::Nothing).map(|it| it.head_id).collect())
    }

    /// Forgets the graphs that have been destroyed, and returns the error of a replay that has ended
    /// early. It has left the ranks out of step, whichever of its tasks failed.
    fn check_graphs(&self) -> Result {
        let mut outcome = Ok(());
        self.graphs.lock().live.retain(|&handle, graph| {
            let status = self.device().call(|runtime, id| runtime.graph_status(id, handle));
            status.unwrap_or_else(|error| {
                if !graph.was_suspended {
                    outcome = Err(error);
                }
                true
            })
        });
        outcome
    }

    /// Stops the rank because of `error`, and aborts its replays. It returns the failure.
    fn lose_replays(&self, epoch: u64, error: &Error, is_news: bool) -> Error {
        let failure = self.on_lost(epoch, error);
        if let Some(owner) = self.graphs.lock().owner.take_if(|_| is_news) {
            owner.announce_failed_graph(&failure);
        }
        self.stop(epoch);
        failure
    }

    /// Takes the rank from the watchdog as its communicator closes. We cannot wait for a replay, so
    /// one that is still running fails.
    pub(super) fn close_graphs(&self) {
        let list = self.graphs.lock().watchlist.take();
        list.inspect(|list| list.remove(self));
        let is_running = || self.waiting_entries().is_ok_and(|entries| !entries.is_empty());
        let was_used = self.graphs.lock().was_used;
        if was_used
            && self.check_replays().is_ok()
            && self.busy_streams().is_empty()
            && is_running()
        {
            let error = Error::Invalid("it closed the communicator during a replay".into());
            self.lose_replays(self.epoch(), &error, true);
        }
    }

    /// Polls the rank once. After a failure it stops the rank, and aborts its replays.
    fn check_replays(&self) -> Result {
        let (epoch, replayed) = (self.epoch(), self.check_graphs());
        let (is_suspended, is_stopped) = {
            let health = self.health.lock();
            (health.suspended, health.stopped)
        };
        // The program may have begun another replay since, which would never end.
        if is_stopped && let Err(failure) = self.world.job.ensure_healthy() {
            self.stop(epoch);
            return Err(failure);
        }
        if is_suspended {
            self.abort_replays();
            return Err(Error::suspended(self.number()));
        }
        // A failure that is found elsewhere is not worth a message while nothing runs here.
        let mut is_news = self.world.job.ensure_peers_alive().is_ok();
        let polled = self.waiting_entries().and_then(|entries| {
            is_news |= !entries.is_empty();
            let waited = self.graphs.lock().observe(entries, self.device().now());
            self.poll(epoch, waited)
        });
        polled.and(replayed).map_err(|error| self.lose_replays(epoch, &error, is_news))
    }
}

impl Replayed for Rank {
    fn poll_replays(&self) -> Result {
        let was_used = self.graphs.lock().was_used;
        if was_used { self.check_replays().inspect_err(|_| self.on_reported()) } else { Ok(()) }
    }
}

impl Watched for Rank {
    fn check(&self) -> Option<Duration> {
        let now = self.device().now();
        if now >= self.graphs.lock().next_poll {
            self.graphs.lock().next_poll = now + POLL_INTERVAL;
            // The communicator keeps the failure.
            _ = self.check_replays();
        }
        let mut graphs = self.graphs.lock();
        let (_, since) = graphs.waits;
        if graphs.live.is_empty() {
            graphs.watchlist = None;
        }
        graphs.watchlist.as_ref().map(|_| now.saturating_sub(since).max(IDLE_AGE))
    }
}
