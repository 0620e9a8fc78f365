//! The errors of host calls.

use std::sync::Arc;

use aicpu_shared::{Fault, ThreadId};

use crate::Diagnosis;

/// What host calls return.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show each field's meaning")]
pub enum Error {
    /// The call was refused before anything was queued.
    #[error("{0}")]
    Invalid(String),
    /// The call makes sense, but this chip, link or engine cannot do it.
    #[error("{0}")]
    Unsupported(String),
    /// A device or a communicator has run out of something. `holders` says who has it, if that
    /// is not the owner itself.
    #[error(
        "{owner} has run out of {resource}: the limit is {limit}{}",
        .holders.as_ref().map(|holders| format!("; {holders}")).unwrap_or_default()
    )]
    #[non_exhaustive]
    Exhausted { owner: String, resource: &'static str, limit: u64, holders: Option<String> },
    /// The thread handle is not valid on this communicator.
    #[error("thread {:#x} has been freed or belongs to another communicator", .0.0)]
    UnknownThread(ThreadId),
    /// The communicator has failed permanently. Every later call on it returns the same error.
    #[error("{0}")]
    Failed(Arc<Diagnosis>),
    /// The communicator takes no work until it is resumed, and what was queued is lost.
    #[error("rank {rank} is suspended")]
    #[non_exhaustive]
    Suspended { rank: u32 },
    /// The kernel failed while setting up a resource, such as a thread or a channel.
    #[error("rank {rank}: {entry} failed: {fault}")]
    #[non_exhaustive]
    Setup { rank: u32, entry: &'static str, fault: Fault },
    /// A runtime call failed.
    #[error("device {device}: {error}")]
    #[non_exhaustive]
    Runtime { device: u32, error: RuntimeError },
    /// The processes of a job could not reach each other.
    #[error("{0}")]
    Rendezvous(String),
    /// The CANN libraries could not be loaded.
    #[error("cannot load CANN: {0}")]
    NoCann(String),
    /// A rank table has faults.
    #[error("the rank table is not usable:{}", fault_lines(.faults))]
    #[non_exhaustive]
    RankTable { faults: Vec<RankTableFault> },
}

/// A call to the CANN runtime, or to the virtual NPU in its place, that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} returned {code}: {detail}")]
#[non_exhaustive]
pub struct RuntimeError {
    /// The CANN function.
    pub call: &'static str,
    /// Its status code.
    pub code: i32,
    /// The runtime's own error message.
    pub detail: String,
}

impl RuntimeError {
    #[doc(hidden)]
    pub fn new(call: &'static str, code: i32, detail: impl ToString) -> Self {
        Self { call, code, detail: detail.to_string() }
    }
}

/// One thing that is wrong with a rank table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankTableFault {
    /// Where it is, such as `$.server_list[0].server_id`.
    pub path: String,
    /// What is wrong there.
    pub message: String,
}

impl RankTableFault {
    #[doc(hidden)]
    pub fn new(path: &str, message: impl ToString) -> Self {
        Self { path: path.into(), message: message.to_string() }
    }
}

fn fault_lines(faults: &[RankTableFault]) -> String {
    faults.iter().flat_map(|fault| ["\n  ", &fault.path, ": ", &fault.message]).collect()
}

impl Error {
    /// The diagnosis, if a communicator has failed.
    pub fn diagnosis(&self) -> Option<&Diagnosis> {
        match self {
            Self::Failed(diagnosis) => Some(diagnosis),
            _ => None,
        }
    }

    /// Logs an error that cannot be returned, as in `Drop`. A communicator's failure or suspension
    /// is not logged, since its next call returns it.
    #[doc(hidden)]
    pub fn warn_if_lost(self) {
        if !matches!(self, Self::Failed(_) | Self::Suspended { .. }) {
            tracing::warn!(target: "aicpu_host", "work that nobody waited for has failed: {self}");
        }
    }
}

/// Other crates cannot construct `non_exhaustive` variants, so ours use these.
#[doc(hidden)]
impl Error {
    pub fn exhausted(owner: String, resource: &'static str, limit: u64) -> Self {
        Self::Exhausted { owner, resource, limit, holders: None }
    }

    pub fn exhausted_by(
        holders: String,
        owner: String,
        resource: &'static str,
        limit: u64,
    ) -> Self {
        Self::Exhausted { owner, resource, limit, holders: Some(holders) }
    }

    pub fn suspended(rank: u32) -> Self {
        Self::Suspended { rank }
    }

    pub fn setup(rank: u32, entry: &'static str, fault: Fault) -> Self {
        Self::Setup { rank, entry, fault }
    }

    pub fn runtime(device: u32, error: RuntimeError) -> Self {
        Self::Runtime { device, error }
    }

    pub fn rank_table(faults: Vec<RankTableFault>) -> Self {
        Self::RankTable { faults }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless a condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)*)));
        }
    };
}
