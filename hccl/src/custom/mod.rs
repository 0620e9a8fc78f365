//! The part of `libhcomm` that custom operators call on the host. Their kernels get the same
//! primitives from `libccl_kernel`.
//!
//! `abi` is the lowest module, and has the C types that several calls take. `state` is what a
//! communicator keeps for its custom operators. Each of the others exports one family of calls.

mod abi;
mod channels;
mod contexts;
mod exchange;
mod launch;
mod memory;
mod op_info;
mod primitives;
mod profiling;
mod rank_graph;
mod settings;
mod state;
mod threads;
