//! The memory through which a compute kernel and the AICPU overlap their work.
//!
//! `counters` is our own pair of counters. The other files are the layouts of Ascend C's `Hccl`
//! client: `tiling` describes an operator, `context` a communicator, and `message` is what the
//! client posts in the `area`.

pub mod area;
pub mod context;
mod counters;
pub mod message;
pub mod tiling;

pub use counters::*;
