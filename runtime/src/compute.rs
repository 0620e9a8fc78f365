//! Stand-in compute: host code that takes the place of an AI core's kernel on a virtual NPU's stream.
//!
//! The code runs in the program's process, on device memory that the process has mapped. The virtual
//! NPU only says when it is the code's turn, and learns what the code reads and writes.

#![allow(missing_docs, reason = "fields are named for what they hold")]

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A compute task. It takes no modelled time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compute {
    /// What findings and traces call it.
    pub name: String,
    pub reads: Vec<Range<u64>>,
    pub writes: Vec<Range<u64>>,
    /// Identifies a task whose code has yet to run, and which holds its stream until then. A task
    /// without a ticket has run already, while its stream was idle.
    pub ticket: Option<u64>,
}

/// What a program asks of a stream for its compute tasks. Unlike a synchronisation, neither wait
/// orders the host after the stream's work, so the checker still finds a missing one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ComputeCommand {
    /// Waits at most this long until the stream is idle, and answers whether it is.
    AwaitIdle(Option<Duration>),
    /// Waits until the stream reaches the task with this ticket. The answer is `false` if the task
    /// has been discarded.
    AwaitTurn(u64),
    Queue(Compute),
    /// Ends the task with this ticket, or fails it for this reason.
    Finish(u64, Option<String>),
    /// Answers whether a checker or a trace has any use for the tasks that have run already.
    IsObserved,
}
