//! The state of the hardware, and the events that report what happens to it.
//!
//! From lowest to highest:
//! - `error`: why a call or a task fails.
//! - `prefetch`: asks the processor for memory ahead of its use.
//! - `ranges`: finds the range that holds an address.
//! - `peers`: which other devices a device may access.
//! - `device`: one device, and the ids of its resources.
//! - `memory`, `links`, `signal`: allocations, shared bandwidth, and notifies and events.
//! - `ub`: an A5's ports, jetties and segments.
//! - `task`, `queue`: what a queue runs, and the two kinds of queue.
//! - `graph`: tasks that have been captured, to be replayed.
//! - `patience`: how long to wait for a host that has not come.
//! - `ipc`, `timing_gate`: what processes export to each other, and the rounds that line them up.
//! - `event`: the [`Event`] stream and its [`Observer`] trait.
//! - `machine`: all of these together.

mod device;
mod error;
mod event;
mod graph;
mod ipc;
mod links;
mod machine;
#[allow(unsafe_code)]
mod memory;
mod patience;
mod peers;
mod prefetch;
mod queue;
mod ranges;
mod signal;
mod task;
mod timing_gate;
pub mod ub;

pub use device::{AICPU_CORES, Claim, Device, IdTable, NotifySlot, Owner, SignalKey};
pub use error::{CallError, CallResult, TaskFailure, invalid};
pub use event::{AccessKind, Actor, Event, KernelWait, Labelled, Observer};
pub use graph::{CapturedTask, Graph, Lane, OpenCapture};
pub use ipc::FIRST_PROCESS;
pub use links::{Links, Load, Resource, Route, SWITCH_OFFSET, from_micros};
pub use machine::{KernelRun, Machine, Statistics};
pub use memory::{Memory, Pages, Reduction, Snapshot, Transfer, reduce_bytes};
pub use peers::remove_one;
pub use queue::{ActiveTask, Batch, HOST_DEPTH, Queue, QueueKind};
pub use signal::{
    Signal, SignalKind, is_register, mapped_address, register_address, split_address,
};
pub use task::{EntryPoint, GraphKey, Op, Program, Replay};
pub use timing_gate::{Awaited, TimingEvent};
