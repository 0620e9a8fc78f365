//! The listeners to the hardware's events, and what they report.
//!
//! - `names`: what kernels call their queues, notifies and memory.
//! - `checker`: finds races and misuse.
//! - `symbolic`: tracks what memory is made of, in place of its bytes.
//! - `overlap`: measures how much communication compute tasks hide.
//! - `trace`: records every task.
//! - `summary`: derives the critical path from the trace, and each link's use from its counters.

mod checker;
mod names;
mod overlap;
mod summary;
mod symbolic;
mod trace;

pub use checker::{Checker, Finding, FindingKind};
pub use overlap::Overlap;
pub use summary::{LinkUse, PathStep, Summary};
pub use symbolic::{Formula, Proof, Proofs, Prover, ReadBack, Refutation, Tracker, WrongRange};
pub use trace::{ExecutedSqe, Trace};
