//! Symbolic execution of copies and reductions. Each range of memory records which ranges of the
//! inputs it was made from. Memory that no symbolic input has reached, such as a kernel's own
//! state, keeps its real bytes.
//!
//! From lowest to highest:
//! - `value`: an expression over the inputs.
//! - `tracker`: the value of each range.
//! - `formula`: compares an output with what it should be.

mod formula;
mod tracker;
mod value;

pub use formula::{Formula, WrongRange};
pub use tracker::Tracker;
