//! `HcclResult`, and the checks of a C caller's pointers.

use std::ffi::{CStr, c_char};
use std::panic::{self, AssertUnwindSafe};

use aicpu_host::runtime::{RuntimeError, code};
use aicpu_host::{CauseKind, Error};

use crate::process;

/// The values of `HcclResult` that these libraries give for a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Para = 1,
    Ptr = 2,
    Internal = 4,
    NotSupport = 5,
    NotFound = 6,
    Unavail = 7,
    Timeout = 9,
    TcpConnect = 11,
    Runtime = 15,
    Again = 20,
    Remote = 21,
    Suspending = 22,
    Oom = 24,
}

#[derive(Debug)]
pub struct Failure {
    pub code: Code,
    /// `None` for an answer that callers expect, and that is not worth a line.
    reason: Option<String>,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Code {
    pub fn because(self, reason: impl ToString) -> Failure {
        Failure { code: self, reason: Some(reason.to_string()) }
    }
}

/// Prints nothing.
impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self { code, reason: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Invalid(_) | Error::UnknownThread(_) | Error::RankTable { .. } => Code::Para,
            Error::Unsupported(_) => Code::NotSupport,
            Error::Exhausted { .. } => Code::Unavail,
            Error::Failed(diagnosis) => match diagnosis.cause.kind {
                CauseKind::Mismatch => Code::Para,
                CauseKind::Absent | CauseKind::Timeout | CauseKind::Deadlock => Code::Timeout,
                _ => Code::Remote,
            },
            Error::Rendezvous(_) => Code::TcpConnect,
            Error::Suspended { .. } => Code::Suspending,
            Error::Runtime { error, .. } if error.code == code::OUT_OF_MEMORY => Code::Oom,
            Error::Runtime { .. } => Code::Runtime,
            _ => Code::Internal,
        };
        code.because(error)
    }
}

impl From<RuntimeError> for Failure {
    fn from(error: RuntimeError) -> Self {
        Code::Runtime.because(error.detail)
    }
}

/// Turns a call's result into an `HcclResult`, says why on standard error, and lets nothing unwind.
pub fn status(function: &str, call: impl FnOnce() -> Result) -> u32 {
    let result = panic::catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Code::Internal.because("it panicked")));
    let Err(Failure { code, reason }) = result else { return 0 };
    if let Some(reason) = reason {
        process::report(function, &reason);
    }
    code as u32
}

#[unsafe(export_name = "aicpu_hcomm_HcclGetErrorString")]
extern "C" fn HcclGetErrorString(code: u32) -> *const c_char {
    const MEANINGS: [&CStr; 25] = [
        c"success",
        c"an argument is wrong",
        c"a pointer is null",
        c"a memory call failed",
        c"something failed inside the library",
        c"this is not supported",
        c"nothing has that name",
        c"a resource has run out",
        c"a system call failed",
        c"a wait ran out",
        c"a file cannot be opened",
        c"a TCP connection cannot be made",
        c"a RoCE connection cannot be made",
        c"a TCP transfer failed",
        c"a RoCE transfer failed",
        c"a runtime call failed",
        c"a driver call failed",
        c"a profiling call failed",
        c"a CCE call failed",
        c"a network call failed",
        c"it is busy: try again",
        c"the communicator has failed",
        c"the communicator is suspended",
        c"an operation cannot be retried",
        c"the device is out of memory",
    ];
    MEANINGS.get(code as usize).unwrap_or(&c"an unknown result").as_ptr()
}

/// Refuses a null pointer.
pub fn present<T>(what: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Code::Ptr.because(format!("{what} is null")))
}

/// Fills an output argument, and leaves it alone on failure.
pub fn give<T>(output: Option<&mut T>, value: impl FnOnce() -> Result<T>) -> Result {
    let output = present("an output pointer", output)?;
    value().map(|value| *output = value)
}

/// # Safety
/// `first` is null, or the first of `count` items that last for `'a`.
pub unsafe fn items<'a, T>(what: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    present(what, (!first.is_null()).then_some(()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
/// `pointer` is null, or a C string that lasts for `'a`.
pub unsafe fn text<'a>(what: &str, pointer: *const c_char) -> Result<&'a CStr> {
    present(what, (!pointer.is_null()).then_some(()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) })
}
