//! Runs the queues' tasks on the hardware's state, in virtual time.
//!
//! From lowest to highest:
//! - `access`: checked reads, writes and transfers of device memory.
//! - `decode`: from an entry's bytes to a task.
//! - `program`: the interpreter of the programs inside MC2 entries.
//! - `replay`: the task that replays a graph.
//! - `executor`: starts, runs and completes each queue's tasks.
//! - `event_loop`: runs the scheduled actions, between kernels and while a kernel spins.

pub mod access;
mod decode;
pub mod event_loop;
pub mod executor;
mod program;
pub mod replay;
