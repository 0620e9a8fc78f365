//! What a shared library needs in order to offer operators to programs that use HCCL.
//!
//! This crate exports no symbol by itself, and does not link the virtual NPU. Programs use it
//! through `aicpu::export!`, and the rest is not a stable interface.
//!
//! The modules, from lowest to highest:
//!
//! - `ffi`: result codes, pointer checks, and the wrapper around each call.
//! - `standard`: HCCL's own operators. The stand-in for `libhccl.so` uses them too.
//! - `adopted`: the communicators and streams that the program made with the vendor's libraries.
//! - `user`: a user's own C functions, on those communicators.

// The whole crate is a C boundary, and its functions have HCCL's names.
#![allow(unsafe_code, non_snake_case)]

#[doc(hidden)]
pub mod adopted;
#[doc(hidden)]
pub mod ffi;
#[doc(hidden)]
pub mod standard;
#[doc(hidden)]
pub mod user;
