//! The operation that `run` and `bench` execute, its inputs, and the check of its results.
//!
//! From lowest to highest: `operation` describes and queues it, `expected` computes its result on
//! the host, `inputs` moves data to and from the devices, and `flags` builds it from the command
//! line.

mod expected;
mod flags;
mod inputs;
mod operation;

pub use flags::WorkloadFlags;
pub use inputs::{Inputs, RankResult};
pub use operation::{MAX_RANKS, Operation, Workload};
