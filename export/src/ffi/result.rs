//! `HcclResult`, and how the host API's errors map to it.

use aicpu_host::runtime::{RuntimeError, code};
use aicpu_host::{CauseKind, Error};

use super::report::report;

/// The failure values of `HcclResult` that these libraries return.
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

/// A failed call: the code that it returns, and the reason that it prints.
#[derive(Debug)]
pub struct Failure {
    code: Code,
    /// `None` for a result that callers routinely expect, so that nothing is printed.
    reason: Option<String>,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Returns early with the given [`Code`] and formatted reason unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $code:ident, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::ffi::Code::$code.because(format!($($reason)+)));
        }
    };
}

impl Code {
    pub fn because(self, reason: impl ToString) -> Failure {
        Failure { code: self, reason: Some(reason.to_string()) }
    }
}

impl Failure {
    /// The failure of a request that needs an AIV or CCU kernel.
    pub fn aicpu_only(what: &str) -> Self {
        let reason = "aicpu runs AICPU kernels, and no AIV or CCU kernels";
        Code::NotSupport.because(format!("{what} is not supported: {reason}"))
    }

    /// Tells the user why `function` failed, and returns the `HcclResult`.
    pub fn report(self, function: &str) -> u32 {
        self.reason.inspect(|reason| report(function, reason));
        self.code as u32
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.reason.as_deref().unwrap_or_default())
    }
}

/// A bare code is a failure that prints nothing.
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
