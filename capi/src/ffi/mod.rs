//! The C boundary that all exported functions share.
//!
//! From lowest to highest: `error` has status codes and messages, and `pointers` checks the
//! caller's arguments.

mod error;
mod pointers;

pub(crate) use error::ensure;
pub use error::{FEATURE_UNSUPPORTED, failure, invalid, last_error, last_status, report, run_call};
pub use pointers::{c_slice, c_str, check_fits, write_out};
