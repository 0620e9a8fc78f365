//! What one rank's queues are doing, read from its device.

use aicpu_shared::control::{Inspect, OPERATOR_THREADS};
use aicpu_shared::sqe::{CountOp, Task};
use aicpu_shared::status::{Inspection, QueueReport};
use serde::{Deserialize, Serialize};

use super::{Cause, Wait, fault};
use crate::buffer::Region;
use crate::context::Tables;
use crate::job::Question;
use crate::rank::Rank;
use crate::runtime::StreamHandle;
use crate::world::World;
use crate::{Fault, Result, ThreadId};
use aicpu_runtime::require;

/// Busy queues of one rank that a diagnosis looks at.
const MAX_QUEUES: u64 = 256;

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
    taken_at: i64,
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

impl Snapshot {
    /// Of any rank, in this process or not.
    pub fn of(world: &World, number: u32) -> Result<Self> {
        if world.local(number).is_some() {
            return world
                .rank(number)
                .map_or_else(|| Ok(Self::default()), |rank| Self::take(&rank));
        }
        if world.state.with(|state| state.finished[number as usize]) {
            return Ok(Self::default());
        }
        let theirs: Self = world.ask(number, Question::Snapshot)?;
        require!(
            theirs.named_ranks().all(|rank| rank < world.size()),
            "its account of its queues names a rank that does not exist"
        );
        let now = world.runtime.clock().now().as_nanos() as i64;
        let called_at =
            theirs.called_at.map(|at| at.wrapping_sub(theirs.taken_at).wrapping_add(now));
        Ok(Self { called_at, taken_at: now, ..theirs })
    }

    fn named_ranks(&self) -> impl Iterator<Item = u32> {
        let of_queue = |queue: &Queue| {
            let awaited = match queue.awaits {
                Awaits::Peer(peer) | Awaits::Call(peer) => Some(peer),
                _ => None,
            };
            [Some(queue.wait.rank), queue.wait.peer, awaited]
        };
        self.queues.iter().flat_map(of_queue).flatten().chain(self.peers.iter().copied())
    }

    fn take(rank: &Rank) -> Result<Self> {
        let (header, stride) = (size_of::<Inspection>() as u64, size_of::<QueueReport>() as u64);
        let answer = [Region::allocate(rank.device(), header + MAX_QUEUES * stride)?];
        let status =
            rank.context.control(&Inspect {}, Tables { locals: &answer, ..Tables::default() })?;
        let inspection: Inspection = answer[0].load(0)?;
        let history = rank.history.lock();
        let (operation, behind) = (history.get(status.started), history.launched > status.started);
        drop(history);
        let mut snapshot = Self {
            issuing: inspection.issuing != 0,
            started: status.started,
            operation: operation.map_or_else(|| "set-up".into(), |operation| operation.to_string()),
            stream: operation.map(|operation| operation.stream),
            called_at: operation.map(|operation| operation.at.as_nanos() as i64),
            taken_at: rank.device().now().as_nanos() as i64,
            behind,
            peers: rank.world.endpoint(rank.number()).channels().iter().map(|key| key.0).collect(),
            ..Self::default()
        };

        let failure = status.failure;
        let head =
            failure.head.decode(rank.device().soc().generation()).ok().map(|decoded| decoded.task);
        let timed_out_after =
            failure.fault.fault().and_then(|found| fault::expiry(found, &failure, head));
        for index in 0..inspection.queues {
            let mut queue = snapshot.describe(rank, &answer[0].load(header + index * stride)?)?;
            if queue.thread == failure.thread.0 {
                queue.wait.timed_out_after = timed_out_after;
                if let Some(Fault::QueueFull { .. }) = failure.fault.fault() {
                    queue.wait.awaits += ", with its queue full";
                }
            }
            snapshot.queues.push(queue);
        }
        if let Some(found) = failure.fault.fault().filter(|_| timed_out_after.is_none()) {
            snapshot.fault = Some(fault::describe(rank, &snapshot, (found, &failure, head))?);
        }
        if let Some(wait @ Wait { peer: Some(peer), .. }) = rank.host_wait.lock().clone() {
            snapshot.queues.push(Queue {
                thread: u64::MAX,
                head_id: wait.sequence as u32,
                awaits: Awaits::Call(peer),
                wait,
            });
        }
        Ok(snapshot)
    }

    fn describe(&self, rank: &Rank, report: &QueueReport) -> Result<Queue> {
        let thread = thread_name(report.thread);
        let mut wait = Wait::new(rank.number(), thread, self.operation.clone(), self.started);
        wait.location = (report.source.line != 0).then(|| report.source.to_string());
        let local = |what: String| match report.recorder {
            ThreadId(0) => (Awaits::Unseen, format!("{what}, which no queued task records")),
            recorder => {
                (Awaits::Thread(recorder.0), format!("{what} from {}", thread_name(recorder)))
            }
        };
        let generation = rank.device().soc().generation();
        let (awaits, words) = match report.head.decode(generation).map(|decoded| decoded.task) {
            Ok(Task::NotifyWait { notify_id, .. }) => {
                wait.notify = Some(notify_id);
                match rank.world.endpoint(rank.number()).find_notify(notify_id) {
                    Some(((peer, _), index)) => {
                        wait.peer = Some(peer);
                        let role = ["ACK", "DATA"][index % 2];
                        (
                            Awaits::Peer(peer),
                            format!("notify {notify_id} ({role}) from rank {peer}"),
                        )
                    }
                    None => local(format!("notify {notify_id}")),
                }
            }
            Ok(Task::Count { op: CountOp::WaitBits | CountOp::WaitEqual, notify_id, value }) => {
                wait.notify = Some(notify_id);
                local(format!("{value:#x} on count notify {notify_id}"))
            }
            Ok(Task::CondWait { wait_addr, value_addr, .. }) => {
                let read = |address| {
                    let mut bytes = [0; 2];
                    rank.device()
                        .call(|runtime, id| runtime.download(id, address, &mut bytes))
                        .map(|()| u16::from_le_bytes(bytes))
                };
                (
                    Awaits::Commit,
                    format!(
                        "turn {} at the commit counter {wait_addr:#x}, which holds {}",
                        read(value_addr)?,
                        read(wait_addr)?
                    ),
                )
            }
            Ok(task) => (Awaits::Nothing, task.display(generation).to_string()),
            Err(error) => (Awaits::Nothing, error.to_string()),
        };
        wait.awaits = words;
        Ok(Queue { thread: report.thread.0, head_id: report.head.id(), awaits, wait })
    }
}
