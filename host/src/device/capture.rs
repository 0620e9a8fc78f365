//! Streams that the program is capturing into a graph.
//!
//! A captured task runs at each replay, on a stream that we never see. So it is not pending work of
//! its stream, and the runtime refuses every wait and query until the capture has ended.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::stream::{Held, StreamInner};
use super::watcher::StreamOwner;
use crate::runtime::{Capture, DeviceId, GraphHandle, Runtime, RuntimeError, code};
use crate::{Device, Error, Result, require};

impl StreamInner {
    /// Notes that the program has the handle of this stream of ours, and so can capture it.
    pub fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
    }

    fn ask_for_capture(&self) -> Result<Option<Capture>> {
        if self.raw.owned && !self.is_exposed.load(Relaxed) {
            return Ok(None);
        }
        self.raw.device.call(|runtime, id| runtime.capture_of(id, self.raw.handle))
    }

    pub fn is_being_captured(&self) -> bool {
        matches!(self.ask_for_capture(), Ok(Some(_)))
    }

    /// Finds the graph that the next tasks go into. Call it before queueing them.
    pub fn look_for_capture(&self) -> Result<Option<GraphHandle>> {
        let capture = self.ask_for_capture()?;
        require!(
            capture.is_none_or(|capture| capture.is_valid),
            "an earlier error has invalidated the stream's capture"
        );
        let graph = capture.map(|capture| capture.graph);
        self.captured.lock().graph = graph;
        Ok(graph)
    }

    /// What the last [`look_for_capture`](Self::look_for_capture) found.
    pub fn graph(&self) -> Option<GraphHandle> {
        self.captured.lock().graph
    }

    /// Refuses to queue `what` on a stream that is being captured.
    pub fn refuse_capture(&self, what: &str) -> Result {
        let refusal = |_| Err(Error::Unsupported(format!("{what} cannot be captured in a graph")));
        self.look_for_capture()?.map_or(Ok(()), refusal)
    }

    /// Hands over what the tasks that went into `graph` use.
    pub fn take_captured(&self, graph: GraphHandle) -> Held {
        self.captured.lock().held.remove(&graph).unwrap_or_default()
    }

    pub fn owner(&self) -> Arc<dyn StreamOwner> {
        self.owner.clone()
    }
}

/// Something that has operations in graphs: a communicator's rank.
pub trait Replayed: Send + Sync {
    /// Checks at once for a failure in those operations, for a call that returns it to the program.
    fn poll_replays(&self) -> Result;
}

/// A runtime's identity, and one of its devices.
type Place = (usize, DeviceId);

static REPLAYED: Mutex<Vec<(Place, Weak<dyn Replayed>)>> = Mutex::new(Vec::new());

/// Has [`explain_replay`] ask `rank` about the replays that fail on `device`.
pub fn note_replayed(device: &Device, rank: Weak<dyn Replayed>) {
    let mut all = REPLAYED.lock();
    all.retain(|(_, known)| known.strong_count() > 0 && !known.ptr_eq(&rank));
    all.push(((device.runtime().identity(), DeviceId(device.ordinal())), rank));
}

/// If `error` is that of a replay, this returns the failure of a communicator behind it. Nothing on
/// the device can then touch that communicator's buffers any more.
pub fn explain_replay(runtime: &Runtime, device: DeviceId, error: &RuntimeError) -> Option<Error> {
    if !matches!(error.code, code::REPLAY_FAILED | code::REPLAY_ABORTED) {
        return None;
    }
    let (all, place) = (REPLAYED.lock().clone(), (runtime.identity(), device));
    let ranks = all.iter().filter(|(at, _)| *at == place).filter_map(|(_, rank)| rank.upgrade());
    // Every rank is polled, since the graph may have had operations of several.
    Vec::from_iter(ranks.filter_map(|rank| rank.poll_replays().err())).into_iter().next()
}
