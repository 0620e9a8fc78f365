//! What the checker reports.

use std::fmt;

use serde::Serialize;

/// A race or a misuse that the checker has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of problem it is.
    pub kind: FindingKind,
    /// The devices whose tasks or host calls are involved.
    pub devices: Vec<u32>,
    /// One sentence that describes the problem and names those tasks or calls.
    pub message: String,
}

/// The kinds of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Two accesses to the same bytes, one of them a write, that nothing orders.
    Race,
    /// A notify record that is not ordered after the wait for the previous record, so that the two
    /// could merge into one.
    MergedRecord,
    /// A notify that was recorded and never waited for.
    NotifyLeftSet,
    /// A read of memory that was never written.
    UnwrittenRead,
    /// An access to memory after it was freed, or one that is not ordered before the free.
    UseAfterFree,
    /// On A2 and A3, a store by the AICPU and another write to the same cache line that nothing
    /// orders. The AICPU writes the whole line back, which can undo the other write.
    SharedCacheLine,
    /// A thread whose tasks are not ordered before the record that lets the host's stream go on.
    UnjoinedThread,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
