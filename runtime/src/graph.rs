//! Graphs: tasks that a program captures from its streams once, and replays many times.

use serde::{Deserialize, Serialize};

/// Names a graph. It is never reused, so it may outlive its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GraphHandle(pub u64);

/// The capture that a stream's tasks go into, instead of running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capture {
    pub graph: GraphHandle,
    /// After some errors a capture takes no more tasks, and can only be ended.
    pub is_valid: bool,
}

/// What a program does with a graph. Our host code does none of it, so these are only for the
/// stand-in libraries to pass to a virtual NPU. Streams are given by their raw handles.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum GraphCommand {
    /// `aclmdlRICaptureBegin`
    Begin { stream: u64 },
    /// `aclmdlRICaptureEnd`
    End { stream: u64 },
    /// `aclmdlRIExecuteAsync`
    Replay { graph: GraphHandle, stream: u64 },
    /// `aclmdlRIDestroy`
    Destroy(GraphHandle),
}
