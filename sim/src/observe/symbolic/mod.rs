//! Symbolic execution of copies and reductions. Each range of memory records which ranges of the
//! inputs it was made from. Memory that no symbolic input has reached, such as a kernel's own
//! state, keeps its real bytes.
//!
//! From lowest to highest:
//! - `segments`: a map from ranges of memory to parts of anything.
//! - `value`: an expression over the inputs, in a form that can be compared.
//! - `recipe`: the steps that would have made a range's bytes, for a host that reads them.
//! - `tracker`: the value and the recipe of each range.
//! - `formula`: compares an output with what it should be.
//! - `report`: what has come of a whole program.
//! - `claims`: proves the calls that a program has described.
//! - `unclaimed`: describes the data that a program moves outside such calls.
//! - `prover`: the observer that puts those two together.

mod claims;
mod formula;
mod prover;
mod recipe;
mod report;
mod segments;
mod tracker;
mod unclaimed;
mod value;

pub use formula::{Formula, WrongRange};
pub use prover::Prover;
pub use report::{Proof, Proofs, ReadBack, Refutation};
pub use tracker::Tracker;
