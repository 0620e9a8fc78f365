//! Finds races and misuse that another schedule could expose, by tracking happens-before order.
//!
//! From lowest to highest:
//! - `clock`, `finding`: vector clocks, and what the checker reports.
//! - `shadow`: the last accesses to each range of an allocation.
//! - `order`: the [`Checker`], and how queues, notifies and launches order its actors.
//! - `accesses`, `wqes`: its rules for memory, and for the WQEs of one UB doorbell.
//! - `rules`: applies each event to it.

mod accesses;
mod clock;
mod finding;
mod order;
mod rules;
mod shadow;
mod wqes;

pub use finding::{Finding, FindingKind};
pub use order::Checker;
