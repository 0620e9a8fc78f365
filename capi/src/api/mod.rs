//! The exported functions of CANN's runtime, one file for each family.
//!
//! `export` is the lowest module, and defines a C function. `unsupported` has stubs for the rest of
//! the vendor's headers.
//!
//! Handles and device addresses are plain 64-bit values. Every other pointer must be null or valid,
//! as the vendor's reference says.

mod aclnn;
mod aclop;
mod compute;
mod core;
mod device;
mod export;
mod features;
mod graph;
mod hccp;
mod ipc;
mod kernel;
mod memory;
mod notify;
mod process;
mod profiler;
mod stream;
mod unsupported;
