//! The report of why a communicator failed. The host works it out, and an error carries it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How many waits the text shows. The JSON has them all.
const WAITS_SHOWN: usize = 8;

/// The report of a failure. `Display` gives it as text, and `Serialize` as JSON.
///
/// ```
/// # use aicpu::{sim::*, *};
/// # let npu = VirtualNpu::new(Config::new(Soc::A3, 2))?;
/// # let ranks = Communicator::create(&npu.runtime(), 2, &standard_kernel(), &Options::default())?;
/// let both_send_first = run_ranks(ranks, |comm| {
///     let stream = comm.device().stream()?;
///     comm.send(&comm.device().upload(&[1])?, 1 - comm.rank(), &stream)?;
///     stream.synchronize()
/// });
/// assert_eq!(both_send_first.unwrap_err().diagnosis().unwrap().cause.kind, CauseKind::Deadlock);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What went wrong first.
    pub cause: Cause,
    /// The waits that are stuck because of it, starting with the one that was noticed first.
    pub waits: Vec<Wait>,
}

/// What went wrong first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// The kind of failure.
    pub kind: CauseKind,
    /// The ranks at fault.
    pub ranks: Vec<u32>,
    /// One sentence, with the values involved.
    pub message: String,
    /// For a mismatch, what the ranks disagree on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For a panic, its `file:line`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

/// The kinds of cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CauseKind {
    /// A rank did not call the operation in time.
    Absent,
    /// A rank failed, panicked or stopped answering.
    Crash,
    /// The link between two ranks is down, although both are running.
    Link,
    /// The compute side did not commit an MC2 turn.
    NoCommit,
    /// Ranks disagree on an operation.
    Mismatch,
    /// Waits form a cycle.
    Deadlock,
    /// A wait timed out for another reason.
    Timeout,
    /// The hardware refused a task.
    Task,
    /// A kernel returned an error.
    Kernel,
    /// A user's kernel panicked.
    Panic,
    /// A runtime call failed.
    Runtime,
}

/// A device thread (a queue) that is stuck in a wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// The rank that the thread belongs to.
    pub rank: u32,
    /// `main`, `helper N`, or a thread's id.
    pub thread: String,
    /// The operation that its rank is in.
    pub operation: String,
    /// That operation's number on that rank, from 1.
    pub sequence: u64,
    /// The id of the notify that it waits on.
    pub notify: Option<u32>,
    /// The rank that should record that notify, unless it is the thread's own.
    pub peer: Option<u32>,
    /// What it waits for, in words.
    pub awaits: String,
    /// If the wait timed out, the number of seconds after which it did.
    pub timed_out_after: Option<u32>,
    /// With a traced kernel, the `file:line` that queued the wait.
    pub location: Option<String>,
}

#[doc(hidden)]
impl Wait {
    pub fn new(rank: u32, thread: String, operation: String, sequence: u64) -> Self {
        Self { rank, thread, operation, sequence, ..Self::default() }
    }
}

#[doc(hidden)]
impl Diagnosis {
    pub fn new(cause: Cause, waits: Vec<Wait>) -> Self {
        Self { cause, waits }
    }

    /// A diagnosis with no waits. The ranks are sorted, and each is listed once.
    pub fn plain(kind: CauseKind, ranks: impl IntoIterator<Item = u32>, message: String) -> Self {
        let ranks = Vec::from_iter(std::collections::BTreeSet::from_iter(ranks));
        let cause = Cause { kind, ranks, message, field: None, location: None };
        Self { cause, waits: Vec::new() }
    }

    pub fn with_waits(self, waits: Vec<Wait>) -> Self {
        Self { waits, ..self }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause.message)?;
        self.waits.iter().take(WAITS_SHOWN).try_for_each(|wait| write!(f, "\n  {wait}"))?;
        match self.waits.len().saturating_sub(WAITS_SHOWN) {
            0 => Ok(()),
            1 => f.write_str("\n  and 1 more wait"),
            more => write!(f, "\n  and {more} more waits"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, thread, operation, sequence, awaits, .. } = self;
        write!(f, "rank {rank} {thread}, operation {sequence} ({operation}): ")?;
        match self.timed_out_after {
            Some(seconds) => write!(f, "timeout after {seconds} s waiting for {awaits}")?,
            None => write!(f, "waits for {awaits}")?,
        }
        self.location.iter().try_for_each(|location| write!(f, ", at {location}"))
    }
}
