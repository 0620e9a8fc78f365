//! What one rank's queues are doing, read from its device.

use aicpu_shared::control::OPERATOR_THREADS;
use serde::{Deserialize, Serialize};

use crate::runtime::StreamHandle;
use crate::{Cause, ThreadId, Wait};

/// A rank that has gone has the default one.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub queues: Vec<Queue>,
    /// Whether its kernel may yet queue more without waiting for anything.
    pub issuing: bool,
    /// The last operation to reach its kernel: its number, its name and its stream.
    pub started: u64,
    pub operation: String,
    pub stream: Option<StreamHandle>,
    /// When that was called, and when this was taken, in nanoseconds of the reader's clock.
    pub called_at: Option<i64>,
    pub taken_at: i64,
    /// Whether an operation has been queued that has not reached the kernel.
    pub behind: bool,
    /// A fault that is a cause in itself, as a wait that ran out is not.
    pub fault: Option<Cause>,
    /// The ranks that it has channels to.
    pub peers: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Queue {
    /// A [`ThreadId`].
    pub thread: u64,
    /// Tells one entry at the head from the next.
    pub head_id: u32,
    pub awaits: Awaits,
    pub wait: Wait,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaits {
    /// It is running.
    Nothing,
    Peer(u32),
    /// A thread of the same rank, whose ring has the record.
    Thread(u64),
    /// A record that is in no ring: the host's, or one that is yet to be written.
    Unseen,
    Commit,
    /// It is a host thread, which waits for this rank to call.
    Call(u32),
}

pub fn thread_name(thread: ThreadId) -> String {
    match thread.slot() {
        0 => "main".into(),
        slot @ ..OPERATOR_THREADS => format!("helper {slot}"),
        _ => format!("thread {:#x}", thread.0),
    }
}

/// "rank 1", "ranks 1, 2", or the first few of many.
pub fn rank_list(ranks: &[u32]) -> String {
    let shown = Vec::from_iter(ranks.iter().take(8).map(u32::to_string)).join(", ");
    match ranks.len() {
        1 => format!("rank {shown}"),
        ..=8 => format!("ranks {shown}"),
        all => format!("ranks {shown} and {} more", all - 8),
    }
}

impl Snapshot {
    /// Every rank number in this snapshot, for checking one that came from another process.
    pub fn named_ranks(&self) -> impl Iterator<Item = u32> {
        let of_queue = |queue: &Queue| {
            let awaited = match queue.awaits {
                Awaits::Peer(peer) | Awaits::Call(peer) => Some(peer),
                _ => None,
            };
            [Some(queue.wait.rank), queue.wait.peer, awaited]
        };
        self.queues.iter().flat_map(of_queue).flatten().chain(self.peers.iter().copied())
    }
}
