//! HCCL's C interface over `aicpu-host`: the functions of `libhccl.so` and `libhcomm.so`.
//!
//! This crate works on any runtime and does not link the virtual NPU. A C library embeds it, and
//! supplies what it needs from the process through `Platform`. It has no stable Rust API.
//!
//! The function `NAME` of `libLIBRARY.so` is exported as `aicpu_LIBRARY_NAME`, and `libhccl.so` and
//! `libhcomm.so` only forward to those names. A user's own `libhccl.so` can therefore replace ours
//! without a second `HcclAllReduce` in the process.
//!
//! The modules, from lowest to highest:
//!
//! - `platform`: what the embedding library provides.
//! - `ffi`: result codes, pointer checks and the macro that exports a function.
//! - `streams`: the wrapper behind each `aclrtStream`.
//! - `registry`: the communicator behind each `HcclComm`.
//! - `identity`: names a communicator in the same way on all its ranks.
//! - `callbacks`: what libraries want to be told about a communicator.
//! - `ops`: exports the operators and group calls of `aicpu-export`.
//! - `comm`: creating, querying and destroying communicators.
//! - `custom`: the resources and primitives that custom operators use.
//! - `in_process`: all this as the HCCL of a Rust program's own virtual NPU.
//! - `unsupported`: stubs for the rest of the vendor's headers.
//!
//! `include/hccl` has the C headers. They include `acl/`, which comes from the runtime.

// The whole crate is a C boundary, and its functions have HCCL's names.
#![allow(unsafe_code, non_snake_case)]

mod callbacks;
mod comm;
mod custom;
mod ffi;
mod identity;
mod in_process;
mod ops;
mod platform;
mod registry;
mod streams;
mod unsupported;

#[doc(hidden)]
pub use identity::{Identity, identify};
#[doc(hidden)]
pub use in_process::create_hosted;
#[doc(hidden)]
pub use streams::{
    on_stream_abort, on_stream_destroy, on_stream_error, on_wait_expired, wrap as wrap_stream,
};
#[doc(hidden)]
pub use {platform::Platform, registry::destroy_all_communicators};
