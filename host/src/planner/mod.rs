//! Chooses a collective's algorithm, and derives from its schedule what it needs and costs.
//!
//! Lowest first: `plan` counts a schedule's resources, `estimate` gives its modelled time, and
//! `choice` picks an algorithm and caches the result.

mod choice;
mod estimate;
mod plan;

pub use choice::{Choice, Choices, Conditions};
