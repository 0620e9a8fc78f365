//! `aicpu install`: puts a package into a CANN installation, or takes it out.
//!
//! `entry` edits CANN's allow-list, and `command` does the rest.

mod command;
mod entry;

pub use command::{Arguments, run};
