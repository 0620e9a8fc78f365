//! Runs the body of a C function.

use std::panic::{self, AssertUnwindSafe};

use super::result::{Code, Result};

/// Runs the body of a C function and returns its `HcclResult`. A failure is reported to the user,
/// and a panic never unwinds into C.
pub fn run_call(function: &str, body: impl FnOnce() -> Result) -> u32 {
    panic::catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Code::Internal.because("the call panicked")))
        .map_or_else(|failure| failure.report(function), |()| 0)
}
