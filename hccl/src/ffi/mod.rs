//! The C boundary that all exported functions share.
//!
//! From lowest to highest: `result` has the result codes, `pointers` checks the caller's pointers,
//! and `export` defines a C function.

mod export;
mod pointers;
mod result;

pub(crate) use export::export;
pub use export::run_call;
pub use pointers::{c_slice, c_str, non_null, write_out, write_out_array, write_out_range};
pub(crate) use result::ensure;
pub use result::{Code, Failure, Result};
