//! How the operators find what a C caller's handles stand for.

use std::ops::Deref;
use std::sync::Arc;

use aicpu_host::{Communicator, Stream};

use crate::ffi::{HcclComm, Result};

/// The kinds of call. One group can hold only one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    Init,
    /// A collective is not deferred: it is queued at once, even inside a group.
    Collective,
    SendRecv,
}

/// One rank of a communicator. Keep it only for the length of a call.
pub type Rank = Arc<dyn Deref<Target = Communicator>>;

/// A library's table of communicators and streams.
pub trait Handles: Sync {
    /// Looks up the communicator and the stream of a call.
    ///
    /// # Safety
    /// Each handle is null, or one that the program has created and has not destroyed.
    unsafe fn resolve(&self, comm: HcclComm, stream: u64, kind: CallKind)
    -> Result<(Rank, Stream)>;
}
