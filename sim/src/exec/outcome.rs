//! What comes of an attempt to run a task.

use crate::engine::Time;
use crate::hw::TaskFailure;

/// The result of an attempt that did not fail.
pub enum Progress {
    Done,
    /// The task waits to be retried, and times out after this long.
    Stalled(Option<Time>),
}

pub type Outcome = Result<Progress, TaskFailure>;
