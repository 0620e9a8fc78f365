//! The operation that `run` and `bench` execute, its inputs, and the check of its results.
//!
//! From lowest to highest: `project` builds a user's kernel, `user` launches an operator of that,
//! `layer` is the routing of a mixture of experts, `operation` describes and queues the operation,
//! `bound` has the least time that it can take, `expected` computes its result on the host, `inputs`
//! moves data to and from the devices, and `flags` builds it from the command line.

mod bound;
mod expected;
mod flags;
mod inputs;
mod layer;
mod operation;
mod project;
mod user;

pub use bound::bound_ratio;
pub use flags::WorkloadFlags;
pub use inputs::{Inputs, RankResult};
pub use layer::{Layer, MAX_IDS, Shape};
pub use operation::{MAX_RANKS, Operation, Workload};
pub use user::beside;
