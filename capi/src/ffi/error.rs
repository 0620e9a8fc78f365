//! Status codes, and the message that `aclGetRecentErrMsg` returns.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};

use aicpu_host::runtime::{Result, RuntimeError, code};

use crate::abi::hccp;

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
    static LAST_STATUS: Cell<i32> = const { Cell::new(0) };
}

/// `ACL_ERROR_FEATURE_UNSUPPORTED`
pub const FEATURE_UNSUPPORTED: i32 = 200_006;

/// Makes an error with an `aclError` code.
pub fn failure(code: i32, detail: impl ToString) -> RuntimeError {
    RuntimeError::new("", code, detail)
}

/// Makes the error for an invalid argument.
pub fn invalid(detail: impl ToString) -> RuntimeError {
    failure(code::BAD_PARAMETER, detail)
}

/// Returns early with an [`invalid`] error and a formatted reason unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::ffi::invalid(format!($($reason)+)));
        }
    };
}
pub(crate) use ensure;

/// Runs the body of a C function and returns its status code. The reason for a failure is
/// printed, and stored for `aclGetRecentErrMsg`. A panic never unwinds into C.
pub fn run_call(function: &str, body: impl FnOnce() -> Result) -> i32 {
    let result = panic::catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(failure(code::INTERNAL, "the virtual NPU panicked")));
    let Err(error) = result else { return 0 };
    // The waits that a diagnosis lists below its first line were printed when it was made.
    let is_diagnosis =
        matches!(error.code, code::TASK_FAILED | code::REPLAY_FAILED | code::REPLAY_ABORTED);
    let headline = error.detail.lines().next().filter(|_| is_diagnosis);
    if !is_routine(function, error.code) {
        report(function, headline.unwrap_or(&error.detail));
    }
    LAST_ERROR.set(CString::new(error.detail).ok());
    LAST_STATUS.set(error.code);
    error.code
}

/// Whether correct programs make this call in order to see if it returns `status`.
fn is_routine(function: &str, status: i32) -> bool {
    matches!(
        (function, status),
        (_, code::ALREADY_INITIALISED | code::SYNCHRONIZE_TIMED_OUT | code::EVENT_TIMED_OUT)
            | ("aclrtGetDevice" | "aclrtGetCurrentContext", code::NO_CONTEXT)
            | ("aclrtGetDeviceInfo" | "aclsysGetCANNVersion", code::UNSUPPORTED)
            | ("aclsysGetVersionStr", code::BAD_PARAMETER)
            | ("RaInit", hccp::ALREADY_STARTED)
            | ("RaGetAsyncReqResult", hccp::PENDING)
            | ("rtGetPairPhyDevicesInfo", code::BAD_DEVICE)
    )
}

/// Prints why `function` failed on standard error, and stores the reason for `aclGetRecentErrMsg`.
pub fn report(function: &str, reason: &str) {
    // A single write keeps the ranks' lines from mixing. `eprintln!` would panic on a closed pipe.
    _ = io::stderr().write_all(format!("aicpu: {function}: {reason}\n").as_bytes());
    LAST_ERROR.set(CString::new(reason).ok());
    LAST_STATUS.set(0);
}

/// Returns the status of this thread's last failure in the runtime. `torch_npu` prefers it to the
/// status that the call returned, and would go on after `UNSUPPORTED` as if the call had worked.
pub fn last_status() -> i32 {
    match LAST_STATUS.get() {
        code::UNSUPPORTED => FEATURE_UNSUPPORTED,
        status => status,
    }
}

/// Returns the reason for this thread's last failure, or null if there has been none.
pub fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|error| error.as_deref().map_or(std::ptr::null(), CStr::as_ptr))
}
