//! `aicpu doctor`: reports what a machine lacks, and probes what its devices really do.
//!
//! From lowest to highest: `order` names the probes and their prerequisites, `journal` carries a
//! probe's observations out of its process, and `rig` has what the experiments share. `arithmetic`,
//! `ub` and `probes` are the experiments, `inject` makes them fail on purpose, and `child` runs each
//! in a process. `python` finds PyTorch. `requirements`, `questions` and `report` turn the results
//! into the report, and `command` joins it all.

mod arithmetic;
mod child;
mod command;
mod inject;
mod journal;
mod order;
mod probes;
mod python;
mod questions;
mod report;
mod requirements;
mod rig;
mod ub;

pub use command::{Arguments, run};
