//! What the checker reports.

use std::fmt;

use serde::Serialize;

/// Something that the checker has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub kind: FindingKind,
    /// The devices whose tasks or host calls are involved.
    pub devices: Vec<u32>,
    /// One sentence that names them.
    pub message: String,
}

/// The kinds of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Two accesses to the same bytes, one of them a write, that nothing orders.
    Race,
    /// A record that is not ordered after the wait for the one before, so the two could count once.
    MergedRecord,
    /// A notify that was recorded and never waited for.
    NotifyLeftSet,
    /// A read of memory that was never written.
    UnwrittenRead,
    /// An access after the memory was freed, or not ordered before that.
    UseAfterFree,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
