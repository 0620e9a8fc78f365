//! `aicpu launch`: runs a command with one virtual NPU for all of its processes.
//!
//! From lowest to highest:
//! - `folder`: the temporary folder for the C libraries.
//! - `supervisor`: runs the command, and cleans up after it.
//! - `proofs`: reports what `--symbolic` has proved.
//! - `command`: serves the virtual NPU.

mod command;
mod folder;
mod proofs;
mod supervisor;

pub use command::{Arguments, run};
