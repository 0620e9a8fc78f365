//! `aicpu sqe`: converts submission queue entries (SQEs) between JSON, hex and readable text.
//!
//! `encode` and `decode` convert numbered lines, which `command` reads from standard input.

mod command;
mod decode;
mod encode;

pub use command::{Command, run};
