//! The interface to a back end, for our own crates. It may change in any release.

pub use aicpu_runtime::calls::*;
pub use aicpu_runtime::hcomm;
pub use aicpu_runtime::{Runtime, allow_list, fork, package, profiler, tolerate, wire};
