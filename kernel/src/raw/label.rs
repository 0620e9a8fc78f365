//! Tells the virtual NPU what to call a rank's resources in findings and traces.

use aicpu_shared::hooks::{Label, Subject};

use super::platform::OPTIONAL;

/// Whether anyone listens. On a device nobody does.
#[inline(always)]
pub fn is_wanted() -> bool {
    OPTIONAL.label.is_some()
}

/// Names `subject`. See [`Label`] for the other arguments.
#[inline(never)]
pub fn set(rank: u32, subject: Subject, (pattern, name): (&str, &str), numbers: [u64; 2]) {
    if let Some(hook) = OPTIONAL.label {
        hook(&Label { rank, subject, pattern: pattern.into(), name: name.into(), numbers });
    }
}
