//! Graphs, and the captures that build them.
//!
//! As in CANN, each captured stream becomes a hidden stream of the graph, which we call a lane. A
//! replay starts all lanes at once, and holds up the program's stream until they have drained.

use aicpu_runtime::calls::{FunctionHandle, StreamTask};
use aicpu_shared::Timeout;
use rustc_hash::FxHashMap;

use super::device::{Owner, SignalKey};
use super::error::CallError;
use crate::engine::QueueKey;

pub struct Graph {
    pub owner: Owner,
    /// The first is that of the stream on which the capture began.
    pub lanes: Vec<Lane>,
    /// One event for each captured record of an event of the program's.
    pub events: Vec<SignalKey>,
    /// The program's stream whose replay the lanes are running.
    pub running_on: Option<QueueKey>,
    /// Why a replay first ended early.
    pub failure: Option<CallError>,
}

pub struct Lane {
    pub queue: QueueKey,
    pub tasks: Vec<CapturedTask>,
    /// Whether it joined through an event. The program must then join it back through another.
    pub needs_join: bool,
}

/// A task as the program gave it. Its handles are looked up for each replay, because the program
/// may have destroyed what they name.
#[derive(Clone)]
pub enum CapturedTask {
    Plain(StreamTask<'static>),
    Launch { function: FunctionHandle, block: Vec<u8>, limit: Timeout },
    RecordEvent(SignalKey),
    WaitEvent(SignalKey),
}

/// What a graph has only until its capture ends.
#[derive(Default)]
pub struct OpenCapture {
    /// The lane of each of the program's streams that takes part.
    pub streams: FxHashMap<QueueKey, usize>,
    /// The graph's event that stands for the last record of each of the program's.
    pub events: FxHashMap<SignalKey, SignalKey>,
    pub is_invalidated: bool,
}

impl Graph {
    pub fn new(owner: Owner) -> Self {
        Self { owner, lanes: Vec::new(), events: Vec::new(), running_on: None, failure: None }
    }

    /// Whether each lane that joined through an event ends in a record that is waited for, and the
    /// first lane waits for one of those.
    pub fn is_joined(&self) -> bool {
        let joins = |waiter: &Lane, lane: &Lane| {
            let Some(CapturedTask::RecordEvent(last)) = lane.tasks.last() else { return false };
            let is_wait = |task| matches!(task, &CapturedTask::WaitEvent(event) if event == *last);
            waiter.tasks.iter().any(is_wait)
        };
        let forks = Vec::from_iter(self.lanes.iter().filter(|lane| lane.needs_join));
        forks.iter().all(|fork| self.lanes.iter().any(|waiter| joins(waiter, fork)))
            && (forks.is_empty() || forks.iter().any(|fork| joins(&self.lanes[0], fork)))
    }
}
