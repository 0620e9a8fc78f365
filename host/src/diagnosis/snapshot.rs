//! What one rank's queues are doing at one moment, as plain data.

use aicpu_shared::control::OPERATOR_THREADS;
use serde::{Deserialize, Serialize};

use crate::runtime::StreamHandle;
use crate::{Cause, ThreadId, Wait};

/// The busy queues of one rank, and its current operation. A rank that has gone has the default
/// value.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub queues: Vec<Queue>,
    /// Whether the kernel may still queue more entries without waiting for anything.
    pub issuing: bool,
    /// The number, name and stream of the last operation to reach the kernel.
    pub started: u64,
    pub operation: String,
    pub stream: Option<StreamHandle>,
    /// When that operation was called, and when this was taken, in nanoseconds of the reader's
    /// clock.
    pub called_at: Option<i64>,
    pub taken_at: i64,
    /// Whether an operation has been queued that has not reached the kernel.
    pub behind: bool,
    /// The kernel's fault, unless it is an expired wait, which is only a symptom.
    pub fault: Option<Cause>,
    /// The ranks that this one has channels to.
    pub peers: Vec<u32>,
}

/// A queue that has unfinished entries.
#[derive(Serialize, Deserialize)]
pub struct Queue {
    /// A [`ThreadId`].
    pub thread: u64,
    /// The id of the entry at the head, which changes when the queue makes progress.
    pub head_id: u32,
    pub awaits: Awaits,
    pub wait: Wait,
}

/// What the entry at the head of a queue waits for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaits {
    /// The entry is running.
    Nothing,
    /// A record from the given rank, over a channel.
    Peer(u32),
    /// A record that is in the ring of the given thread of the same rank.
    Thread(u64),
    /// A record that is in no ring: the host's, or one that is yet to be written.
    Unseen,
    /// An MC2 commit from the compute side.
    Commit,
    /// The given rank's call. The waiter is an OS thread on the host, and not a device queue.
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
