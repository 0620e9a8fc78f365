//! The C boundary that all exported functions share. Result codes and pointer checks come from
//! `aicpu-export`.
//!
//! `outputs` stores results in the caller's arguments, `meanings` describes the result codes, and
//! `export` defines a C function.

mod export;
mod meanings;
mod outputs;

pub use aicpu_export::ensure;
pub use aicpu_export::ffi::{Code, Failure, Result, c_slice, c_str, non_null, run_call};
pub(crate) use export::export;
pub use outputs::{write_out, write_out_array, write_out_range};
