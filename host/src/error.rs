//! What host calls fail with.

use std::sync::Arc;

use crate::runtime::RuntimeError;
use crate::{Diagnosis, Fault, RankTableFault, ThreadId};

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
    /// A device or a communicator has run out of something.
    #[error("{owner} has run out of {resource}: the limit is {limit}")]
    #[non_exhaustive]
    Exhausted { owner: String, resource: &'static str, limit: u64 },
    /// A handle names nothing here.
    #[error("thread {:#x} has been freed or belongs to another communicator", .0.0)]
    UnknownThread(ThreadId),
    /// The communicator has failed for good. Every later call on it gives the same.
    #[error("{0}")]
    Failed(Arc<Diagnosis>),
    /// The communicator takes no work until it is resumed, and what was queued is lost.
    #[error("rank {rank} is suspended")]
    #[non_exhaustive]
    Suspended { rank: u32 },
    /// The kernel could not set something up.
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

    /// For an error in a `drop`. A communicator keeps its own failure or suspension for the next call.
    pub(crate) fn warn_if_lost(self) {
        if !matches!(self, Self::Failed(_) | Self::Suspended { .. }) {
            tracing::warn!("work that nobody waited for has failed: {self}");
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)*)));
        }
    };
}
pub(crate) use require;
