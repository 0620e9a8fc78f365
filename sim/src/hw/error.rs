//! Why a runtime call or a task fails.

use aicpu_runtime::calls::code;
use aicpu_shared::completion::ErrorType;

/// A CANN status code, and the reason in words.
pub type CallError = (i32, String);
pub type CallResult<T = ()> = Result<T, CallError>;

/// Fails a call because of a bad argument.
pub fn invalid<T>(reason: impl Into<String>) -> CallResult<T> {
    Err((code::BAD_PARAMETER, reason.into()))
}

/// A failed task. A submission queue reports the type and the code in a completion entry, and a
/// host stream returns `for_host` from its next synchronize.
#[derive(Clone)]
pub struct TaskFailure {
    pub error_type: ErrorType,
    pub error_code: u32,
    pub for_host: CallError,
}

impl TaskFailure {
    pub fn new(error_type: ErrorType, reason: impl Into<String>) -> Self {
        Self { error_type, error_code: 0, for_host: (code::TASK_FAILED, reason.into()) }
    }

    pub fn with_status(mut self, status: i32) -> Self {
        self.for_host.0 = status;
        self
    }
}
