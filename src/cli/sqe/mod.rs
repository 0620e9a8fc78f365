//! `aicpu sqe`: converts submission queue entries (SQEs) between JSON, hex and readable text.
//!
//! `dump` finds entries in pasted text. `encode` and `decode` convert numbered lines, which
//! `command` reads from standard input.

mod command;
mod decode;
mod dump;
mod encode;

pub use command::{Command, run};
