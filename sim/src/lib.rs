//! A virtual NPU. It loads the kernel library that a device would load, serves its driver calls,
//! and executes the bytes that it writes into the queues. It knows no operator.
//!
//! One discrete-event scheduler runs all devices in virtual time, so a timeout of half an hour
//! passes at once. Its times come from a model with public [`Figures`](aicpu_runtime::Figures), and
//! have never been compared with hardware.

// From lowest to highest: `recorder`, `config`, `engine`, `hw`, then `exec` and `observe`, which do
// not know each other, then `api` and `npu`.
mod api;
mod config;
mod engine;
mod exec;
mod hw;
mod npu;
mod observe;
mod recorder;
#[cfg(test)]
mod tests;

#[doc(hidden)]
pub use api::{Server, connect, launched, needed_libraries};
pub use config::{Config, Preset, Schedule, Topology};
pub use hw::Statistics;
pub use npu::{Usage, VirtualNpu};
pub use observe::{
    ExecutedSqe, Finding, FindingKind, Formula, LinkUse, Overlap, PathStep, Summary, WrongRange,
};
#[doc(hidden)]
pub use observe::{Proof, Proofs, ReadBack, Refutation};
#[doc(hidden)]
pub use recorder::Recorder;
