//! What the C libraries need beyond the public API. None of it is a stable interface.
//!
//! Lowest first: `foreign` (streams and memory that a C caller owns), `registered` (memory that a C
//! operator offers to its peers), and `custom` (operators whose kernels are written in C).

pub mod custom;
pub mod foreign;
mod registered;
