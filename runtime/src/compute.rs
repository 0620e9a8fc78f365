//! Stand-in compute: host code that takes the place of an AI core's kernel on a virtual NPU's stream.
//!
//! The code runs in the program's process, and the virtual NPU says when it is the code's turn. A
//! timed task reaches memory and lets time pass through [`CoreCall`]s. Any other works on memory that
//! its process has mapped, declares what it reads and writes, and takes no modelled time.

#![allow(missing_docs, reason = "fields are named for what they hold")]

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A compute task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compute {
    /// What findings and traces call it.
    pub name: String,
    pub reads: Vec<Range<u64>>,
    pub writes: Vec<Range<u64>>,
    /// Identifies a task whose code has yet to run, and which holds its stream until then. A task
    /// without a ticket has run already, while its stream was idle.
    pub ticket: Option<u64>,
    pub is_timed: bool,
}

/// What the code of a timed task does. Each call first waits for the code's turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum CoreCall {
    /// Does nothing else.
    Start,
    /// Reads the bytes at this address.
    Read(u64),
    Write(u64),
    /// Reads a word that others may write at any time.
    Load(u64),
    /// Writes a word that others may read at any time.
    Store(u64),
    /// Loads a word once it differs from the call's input.
    AwaitChange(u64),
    /// Lets this much modelled time pass.
    Spend(Duration),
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
