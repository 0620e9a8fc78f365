//! Chooses how to run a collective, from what its schedules need and cost.
//!
//! Lowest first: `problem` has what a choice depends on. `peers` and `load` follow a schedule with
//! steps that only count, and `estimate` turns loads into modelled time. `tune` finds the best way
//! to run one algorithm, and `choice` picks among the algorithms and caches the result.

mod choice;
mod estimate;
mod load;
mod peers;
mod problem;
mod tune;

pub use choice::{Choices, Plan};
pub use problem::{Machine, Shape};
