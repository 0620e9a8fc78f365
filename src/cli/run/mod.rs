//! `aicpu run`: runs one operation on every rank, on data from files or generated data.
//!
//! `rank_files` reads and writes each rank's file, `layer_flags` describes a mixture of experts,
//! `mc2` drives the paced all-to-all, `inject` runs one rank with its injected faults, `progress`
//! draws the spinner, `report` words the result, and `command` joins them.

mod command;
mod inject;
mod layer_flags;
mod mc2;
mod progress;
mod rank_files;
mod report;

pub use command::{Arguments, run};
