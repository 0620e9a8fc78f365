//! `aicpu launch`: runs a command with one virtual NPU for all of its processes.
//!
//! `supervisor` runs the command and cleans up after it, and `command` serves the virtual NPU.

mod command;
mod supervisor;

pub use command::{Arguments, run};
