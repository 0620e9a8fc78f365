//! Resources that others own, and what the C libraries need. Only `adopt` is a stable interface.
//!
//! Lowest first: `foreign` (streams and memory that a C caller owns), `registered` (memory that a C
//! operator offers to its peers), `custom` (operators whose kernels are written in C), and `adopt`
//! (the public calls that borrow from a job).

mod adopt;
pub mod custom;
pub mod foreign;
mod registered;
