//! Device memory.
//!
//! From lowest to highest:
//! - `arithmetic`: copying and reducing bytes.
//! - `pages`: the pages behind an allocation or a ring.
//! - `patterns`: lets blocks that repeat a short pattern share their pages.
//! - `snapshot`: the bytes that a range had at some moment.
//! - `allocations`: the live allocations, and access to their bytes.

mod allocations;
mod arithmetic;
mod pages;
mod patterns;
mod snapshot;

pub use allocations::{Memory, Transfer};
pub use arithmetic::{Reduction, reduce_bytes};
pub use pages::Pages;
pub use snapshot::Snapshot;
