//! What the stand-in runtime keeps for the process.
//!
//! From lowest to highest:
//!
//! - `audit`: the checker's findings, and the report that `aclFinalize` writes.
//! - `packages`: the installed kernel libraries.
//! - `spec` and `machine`: the description of the virtual NPU, and the running one.
//! - `hccp`: the service that sets up UB, and what its handles name.
//! - `images` and `binaries`: the kernel libraries that one binary needs, and the loaded ones.
//! - `profiler`: whether profiling is on, and where its reports go.
//! - `staging`: the queued copies to and from host memory.
//! - `mappings`: the device memory that stand-in compute works on.
//! - `streams`: the program's streams and events.
//! - `memory` and `copies`: the program's allocations, and copies and fills of them.
//! - `captures` and `graphs`: the captures that are open, and the graphs that they make.
//! - `termination`: how soon `SIGTERM` ends the process.

pub mod audit;
pub mod binaries;
pub mod captures;
pub mod copies;
pub mod graphs;
pub mod hccp;
pub mod images;
pub mod machine;
pub mod mappings;
pub mod memory;
pub mod packages;
pub mod profiler;
mod spec;
pub mod staging;
pub mod streams;
pub mod termination;
