//! `aicpu sqe` and `aicpu wqe`: convert queue entries between JSON, hex and readable text.
//!
//! `dump` finds entries in pasted text. `encode` and `decode` convert numbered lines, which
//! `command` reads from standard input. `sqe` and `wqe` have what differs between the two formats.

mod command;
mod decode;
mod dump;
mod encode;
mod sqe;
mod wqe;

pub use command::{SqeCommand, WqeCommand};
