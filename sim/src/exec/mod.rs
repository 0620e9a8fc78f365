//! Runs the queues' tasks on the hardware's state, in virtual time.
//!
//! From lowest to highest:
//! - `outcome`: what comes of an attempt to run a task.
//! - `access`: checked reads, writes and transfers of device memory.
//! - `core`: taking turns with the host code of a compute task.
//! - `decode`: from an entry's bytes to a task.
//! - `signals`: the tasks that record and wait.
//! - `program`: the interpreter of the programs inside MC2 entries.
//! - `replay`: the task that replays a graph.
//! - `ub`: from a UB doorbell to the tasks of its WQEs.
//! - `executor`: starts, runs and completes each queue's tasks.
//! - `event_loop`: runs the scheduled actions, between kernels and while a kernel spins.

pub mod access;
pub mod core;
mod decode;
pub mod event_loop;
pub mod executor;
mod outcome;
mod program;
pub mod replay;
mod signals;
pub mod ub;
