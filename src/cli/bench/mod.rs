//! `aicpu bench`: a size sweep with the flags and columns of `hccl_test`.
//!
//! `table` words the results, and `command` measures them.

mod command;
mod table;

pub use command::{Arguments, run};
