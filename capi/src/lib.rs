//! Stand-ins for CANN's runtime libraries, on the virtual NPU.
//!
//! This crate builds the one real C library, `libaicpu_capi.so`, which also contains the HCCL
//! interface of `aicpu-hccl`. The files with CANN's names link or forward to it, so that a process
//! has only one virtual NPU. The environment variable `AICPU_SIM` describes that machine.
//!
//! This crate has no Rust API. `aicpu sysroot` writes the libraries and their headers.
//!
//! `support/` is the C source of `libc_sec.so`, which has the `securec` functions and CANN's log.
//!
//! The modules, from lowest to highest:
//!
//! - `abi`: CANN's C types and constants.
//! - `embedded`: the device libraries that are compiled in.
//! - `ffi`: status codes, error messages and pointer checks.
//! - `state`: the virtual NPU, and the streams, memory and kernels that the program holds on it.
//! - `api`: the exported `acl*`, `rt*` and `Ra*` functions.
//! - `hccl`: connects `aicpu-hccl` to this runtime.
//! - `prove`: wraps HCCL's operators for `aicpu launch --symbolic`.
//! - `installation`: lays a folder out as a CANN installation, for tests.

// The whole crate is a C boundary, and its functions have CANN's names.
#![allow(unsafe_code, non_snake_case)]

mod abi;
mod api;
mod embedded;
mod ffi;
mod hccl;
mod installation;
mod prove;
mod state;

#[doc(hidden)]
pub use installation::link_as_cann;
