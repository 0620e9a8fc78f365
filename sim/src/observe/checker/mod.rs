//! Finds races and misuse that another schedule could expose, by tracking happens-before order.
//!
//! From lowest to highest:
//! - `clock`, `finding`: vector clocks, and what the checker reports.
//! - `shadow`: the last accesses to each range of an allocation.
//! - `rules`: the [`Checker`], which applies each event to the clocks and the shadows.

mod clock;
mod finding;
mod rules;
mod shadow;

pub use finding::{Finding, FindingKind};
pub use rules::Checker;
