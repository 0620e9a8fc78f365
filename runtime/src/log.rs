//! A decoded line of a kernel's log.

use std::time::Duration;

/// A line that a kernel logged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelLog {
    /// The device's clock.
    pub time: Duration,
    /// `error`, `warn`, `info` or `debug`.
    pub level: &'static str,
    /// The formatted text.
    pub message: String,
}

impl KernelLog {
    #[doc(hidden)]
    pub fn new(nanos: u64, level: &'static str, message: String) -> Self {
        Self { time: Duration::from_nanos(nanos), level, message }
    }
}
