//! The two parties to a stream's failures: the ranks whose work is on it, and its owner.

use std::any::Any;
use std::time::Duration;

use super::raw_stream::RawStream;
use crate::runtime::StreamHandle;
use crate::{Error, Result};

/// The owner of work on a stream that can fail without the runtime noticing: a communicator's rank.
///
/// `epoch` is the value that the watcher gave to the stream with that work.
pub trait Watcher: Any + Send + Sync {
    /// Checks for a failure. The caller has been waiting for `waited`.
    fn poll(&self, epoch: u64, waited: Duration) -> Result;
    /// Checks the result once the stream has drained.
    fn on_drained(&self, epoch: u64) -> Result;
    /// Asks the kernel whether an operation that was queued on `stream` has not finished.
    fn is_unfinished(&self, epoch: u64, stream: StreamHandle) -> bool;

    /// Notes that the work is lost because of `error`, and returns the error to report for it.
    fn on_lost(&self, epoch: u64, error: &Error) -> Error;
    /// Returns once nothing on the device can touch the resources of the lost work.
    fn stop(&self, epoch: u64);
    /// Notes that a call has returned the loss to the program.
    fn on_reported(&self);
    /// Whether the program has resumed the watcher since `epoch`, and given it new work.
    fn has_restarted(&self, epoch: u64) -> bool;
    /// Queues a task that does nothing but fail.
    fn enqueue_failure(&self, stream: &RawStream) -> Result;
}

/// The owner of a stream that the program waits for through the runtime. Such a wait returns only
/// the runtime's status code, so the owner is told the reason.
pub trait StreamOwner: Send + Sync {
    /// Notes that the stream's waits are about to fail because of `error`.
    fn announce_failure(&self, error: &Error) {
        tracing::warn!("the work on a stream is discarded: {error}");
    }

    /// Notes that the replays of a graph, which was captured on this stream, fail because of `error`.
    fn announce_failed_graph(&self, error: &Error) {
        tracing::warn!("the replays of a graph are aborted: {error}");
    }

    /// Notes that the last failure no longer applies to any wait.
    fn withdraw_failure(&self) {}
}

/// The owner that only logs.
impl StreamOwner for () {}
