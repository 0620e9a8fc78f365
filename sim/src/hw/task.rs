//! The tasks that queues run.

use aicpu_runtime::calls::Compute;
use aicpu_runtime::claim::Note;
use std::collections::VecDeque;
use std::sync::Arc;

use aicpu_shared::Timeout;
use aicpu_shared::sqe::program::Words;
use aicpu_shared::sqe::{CountOp, Task};
use smallvec::SmallVec;

use super::device::SignalKey;
use super::error::TaskFailure;
use super::memory::Transfer;
use crate::engine::Time;

slotmap::new_key_type! {
    /// Identifies a graph.
    pub struct GraphKey;
}

/// A kernel's function, which takes a pointer to its launch block and returns a status.
#[derive(Clone)]
pub struct EntryPoint {
    pub function: unsafe extern "C" fn(*const u8) -> u32,
    pub name: Arc<str>,
}

/// A task of either kind of queue, with its ids resolved to keys.
pub enum Op {
    /// Does nothing, as a placeholder entry does.
    Nothing,
    /// Sets a notify.
    Record(SignalKey),
    /// Waits until a notify is set, and clears it.
    Wait(SignalKey, Timeout),
    /// Updates or waits for a count notify, with this operand.
    Count(SignalKey, CountOp, u32),
    /// Completes the event's record that has this number.
    RecordEvent(SignalKey, u32),
    /// Waits until the event's record with this number is complete.
    WaitEvent(SignalKey, u32),
    /// Copies or reduces memory.
    Copy(Transfer),
    /// Stores a few bytes.
    Write { address: u64, bytes: SmallVec<[u8; 16]> },
    /// Rings a UB jetty. The tasks of its WQEs take its place, so it never becomes the active task.
    Doorbell(Task),
    /// Runs the program of an MC2 entry.
    Program(Box<Program>),
    /// Runs a kernel. `block` is taken out when the kernel gets a core.
    Launch { entry: EntryPoint, block: Vec<u8>, limit: Timeout },
    /// Stands for host code that computes in place of an AI core.
    Compute(Box<Compute>),
    /// Runs a graph's tasks on its lanes, and waits for them.
    Replay(Replay),
    /// Tells the observers that the stream has come this far. It never becomes the active task.
    Note(Box<Note>),
    /// Ends a launch whose kernel has returned, with what to say if it has failed.
    Returned(Option<String>),
    /// Fails in this way.
    Invalid(Box<TaskFailure>),
}

impl Op {
    /// The ticket of a compute task whose code has not ended.
    pub fn ticket(&self) -> Option<u64> {
        if let Self::Compute(task) = self { task.ticket } else { None }
    }
}

/// One replay of a graph.
pub struct Replay {
    pub graph: GraphKey,
    /// Each lane's tasks, until the replay begins.
    pub tasks: Option<Vec<VecDeque<Op>>>,
}

/// The program inside an MC2 entry, and how far it has run.
#[derive(Default)]
pub struct Program {
    pub words: Words,
    pub next: usize,
    pub registers: [u64; 8],
    /// The address that each register was loaded from.
    pub sources: [Option<u64>; 8],
    /// How long it may stall before it times out.
    pub credit: Option<Time>,
    /// The threshold of its last comparison.
    pub compared: Option<u64>,
    /// The value of its last store.
    pub stored: Option<u64>,
}

impl Program {
    /// Sets a register. Register 0 always holds zero.
    pub fn set(&mut self, register: usize, value: u64, source: Option<u64>) {
        if register != 0 {
            (self.registers[register], self.sources[register]) = (value, source);
        }
    }
}
