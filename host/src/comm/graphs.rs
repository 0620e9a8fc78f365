//! What a rank keeps about the graphs that have its operations.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::device::{Held, StreamInner, StreamOwner, Watchlist};
use crate::runtime::GraphHandle;

#[derive(Default)]
pub struct Graphs {
    /// Whether any task of the rank has been captured.
    pub was_used: bool,
    /// The graphs that the program has not been seen to destroy.
    pub live: BTreeMap<GraphHandle, Graph>,
    /// What captured operations use. It is kept as long as the rank, because the rank's queues may
    /// outlast a replay that was aborted.
    pub held: Held,
    /// The watchdog that polls the rank for as long as there are live graphs.
    pub watchlist: Option<Arc<Watchlist>>,
    /// Who is told of the first failure.
    pub owner: Option<Arc<dyn StreamOwner>>,
    pub next_poll: Duration,
    /// The ids of the entries that the rank's queues were last seen to wait in, and since when.
    pub waits: (Vec<u32>, Duration),
}

#[derive(Default)]
pub struct Graph {
    /// The stream of the last operation that was captured in it.
    pub last_stream: Weak<StreamInner>,
    /// Whether a suspension has aborted its replays. Their error then says nothing any more.
    pub was_suspended: bool,
}

impl Graphs {
    /// Notes the stream of a graph's newest operation, and returns that of the one before.
    pub fn replace_last_stream(
        &mut self,
        graph: GraphHandle,
        stream: Weak<StreamInner>,
    ) -> Weak<StreamInner> {
        std::mem::replace(&mut self.live.entry(graph).or_default().last_stream, stream)
    }

    /// Notes what the queues wait in at the time `now`, and returns for how long they have.
    pub fn observe(&mut self, waits: Vec<u32>, now: Duration) -> Duration {
        if waits.is_empty() || waits != self.waits.0 {
            self.waits = (waits, now);
        }
        now.saturating_sub(self.waits.1)
    }
}
