//! What one rank's queues are doing at one moment, as plain data.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use aicpu_shared::control::OPERATOR_THREADS;
use serde::{Deserialize, Serialize};

use crate::runtime::StreamHandle;
use crate::{Cause, ThreadId, Wait};

/// The busy queues of one rank, and its current operation. A rank that has gone has the default
/// value.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Tells this rank of this communicator from every other, in any process.
    #[serde(default)]
    pub owner: String,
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
    /// Whether the program waits for a stream, and can make no call until that has run.
    #[serde(default)]
    pub is_program_blocked: bool,
    /// The program's id in the OS, if that stream waits for this rank's operation.
    #[serde(default)]
    pub blocks_process: Option<u32>,
    /// The kernel's fault, unless it is an expired wait, which is only a symptom.
    pub fault: Option<Cause>,
    /// Why a primitive last refused a call of a C kernel, in words.
    pub refusal: Option<String>,
    /// The ranks that this one has channels to.
    pub peers: Vec<u32>,
    /// Whether the last operation is a launch of a user's kernel.
    #[serde(default)]
    pub is_user_kernel: bool,
    /// Only a rank that has launched a user's kernel reports these.
    pub signals: Option<Signals>,
}

/// The records and waits on a rank's channels that its rings still hold.
#[derive(Serialize, Deserialize)]
pub struct Signals {
    pub all: Vec<Signal>,
    pub coverage: Coverage,
    /// Whether every operation that has been called has queued all of its entries.
    pub is_final: bool,
}

/// How far back a rank's rings go.
#[derive(Serialize, Deserialize)]
pub enum Coverage {
    Everything,
    LastOperation,
    Less,
}

/// A [`SignalReport`](aicpu_shared::status::SignalReport), with its thread and line in words.
#[derive(Serialize, Deserialize)]
pub struct Signal {
    pub peer: u32,
    pub lane: u32,
    pub index: u32,
    pub records: u32,
    pub recent_records: u32,
    pub pending_records: u32,
    pub waits: u32,
    pub recent_waits: u32,
    pub thread: String,
    pub location: Option<String>,
}

impl Signals {
    /// Finds a signal by its peer, lane and index.
    pub fn find(&self, key: (u32, u32, u32)) -> Option<&Signal> {
        self.all.iter().find(|signal| (signal.peer, signal.lane, signal.index) == key)
    }
}

/// A queue that has unfinished entries.
#[derive(Clone, Serialize, Deserialize)]
pub struct Queue {
    /// A [`ThreadId`].
    pub thread: u64,
    /// The id of the entry at the head, which changes when the queue makes progress.
    pub head_id: u32,
    pub awaits: Awaits,
    pub wait: Wait,
    /// For a wait on a channel, the channel's lane and the notify's index.
    pub channel: Option<(u32, u32)>,
}

/// A queue in a chain of waits that may pass through several communicators and processes.
#[derive(Serialize, Deserialize)]
pub struct ChainedQueue {
    /// The [`Snapshot::owner`] of its rank.
    pub owner: String,
    pub queue: Queue,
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
    /// An MC2 commit that is in memory already.
    UnseenCommit,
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

/// What the operators use a channel's notify for.
pub fn notify_role(index: u32) -> &'static str {
    ["ACK", "DATA"][index as usize % 2]
}

/// Takes the ranks that hold each of at least two values. It returns the ranks outside the majority,
/// or all if there is none, and who holds what in words.
pub fn odd_ranks(groups: BTreeMap<String, Vec<u32>>) -> (Vec<u32>, String) {
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, ranks)| (Reverse(ranks.len()), ranks[0]));
    let majority = usize::from(groups[0].1.len() > groups[1].1.len());
    let odd = groups[majority..].iter().flat_map(|(_, ranks)| ranks.iter().copied());
    let claims =
        groups.iter().rev().map(|(value, ranks)| format!("{value} on {}", rank_list(ranks)));
    (odd.collect(), Vec::from_iter(claims).join(", but "))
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
    /// Whether the rank is running an operation on one of `streams`.
    pub fn runs_on(&self, streams: &[StreamHandle]) -> bool {
        !self.queues.is_empty() && self.stream.is_some_and(|own| streams.contains(&own))
    }

    /// Whether the rank may have nothing running only because of earlier work on a stream.
    pub fn is_held_up(&self) -> bool {
        self.queues.is_empty() && (self.behind || self.is_program_blocked)
    }

    /// Every rank number in this snapshot, for checking one that came from another process.
    pub fn named_ranks(&self) -> impl Iterator<Item = u32> {
        let of_queue = |queue: &Queue| {
            let awaited = match queue.awaits {
                Awaits::Peer(peer) | Awaits::Call(peer) => Some(peer),
                _ => None,
            };
            [Some(queue.wait.rank), queue.wait.peer, awaited]
        };
        let signalled = self.signals.iter().flat_map(|signals| &signals.all).map(|own| own.peer);
        self.queues.iter().flat_map(of_queue).flatten().chain(self.peers.clone()).chain(signalled)
    }
}
