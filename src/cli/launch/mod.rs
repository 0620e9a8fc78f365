//! `aicpu launch`: runs a command with one virtual NPU for all of its processes.
//!
//! From lowest to highest:
//! - `folder`: the temporary folder for the C libraries.
//! - `libraries`: puts them on the command's library path.
//! - `supervisor`: runs the command, and cleans up after it.
//! - `proofs`: reports what `--symbolic` has proved.
//! - `command`: serves the virtual NPU.

mod command;
mod folder;
mod libraries;
mod proofs;
mod supervisor;

pub use command::{Arguments, run};
