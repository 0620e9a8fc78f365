//! Device memory.
//!
//! From lowest to highest:
//! - `arithmetic`: copying and reducing bytes.
//! - `allocations`: the live allocations, and access to their bytes.

mod allocations;
mod arithmetic;

pub use allocations::{Memory, Pages, Transfer};
pub use arithmetic::Reduction;
