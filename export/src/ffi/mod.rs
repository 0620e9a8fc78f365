//! The C boundary that all exported functions share.
//!
//! From lowest to highest: `report` prints reasons, `result` has the result codes, `pointers`
//! checks the caller's pointers, and `call` runs a function's body.

mod call;
mod pointers;
mod report;
mod result;

pub use call::run_call;
pub use pointers::{HcclComm, c_slice, c_str, non_null};
pub use report::{keep_reports, report, report_through, take_reports};
pub use result::{Code, Failure, Result};
