//! What one rank's queues are doing, read from its device.

use aicpu_shared::completion::ErrorType;
use aicpu_shared::control::{Inspect, OPERATOR_THREADS};
use aicpu_shared::sqe::{CountOp, Task};
use aicpu_shared::status::{Failure, Inspection, QueueReport};

use super::Wait;
use crate::buffer::Region;
use crate::context::Tables;
use crate::rank::{Issued, Rank};
use crate::{Fault, Result, ThreadId};

/// Busy queues of one rank that a diagnosis looks at.
const MAX_QUEUES: u64 = 256;

/// A rank that has gone has the default one.
#[derive(Default)]
pub struct Snapshot {
    pub queues: Vec<Queue>,
    /// Whether its kernel may yet queue more without waiting for anything.
    pub issuing: bool,
    /// The last operation to reach its kernel.
    pub started: u64,
    pub operation: Option<Issued>,
    /// Whether an operation has been queued that has not reached the kernel.
    pub behind: bool,
    /// A fault that is a cause in itself, as a wait that ran out is not.
    pub fault: Option<(Fault, Failure, Option<Task>)>,
    /// If that is a panic, its place and message.
    pub panic: Option<(String, String)>,
}

pub struct Queue {
    pub thread: ThreadId,
    /// Tells one entry at the head from the next.
    pub head_id: u32,
    pub awaits: Awaits,
    pub wait: Wait,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaits {
    /// It is running.
    Nothing,
    Peer(u32),
    /// A thread of the same rank, whose ring has the record.
    Thread(ThreadId),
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
    pub fn take(rank: &Rank) -> Result<Self> {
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
            operation,
            behind,
            ..Self::default()
        };

        let failure = status.failure;
        let head =
            failure.head.decode(rank.device().soc().generation()).ok().map(|decoded| decoded.task);
        let timed_out_after = failure.fault.fault().and_then(|fault| expiry(fault, &failure, head));
        snapshot.fault = failure
            .fault
            .fault()
            .filter(|_| timed_out_after.is_none())
            .map(|fault| (fault, failure, head));
        if let Some(Fault::Panic {}) = failure.fault.fault() {
            let note = rank.context.panic_note()?;
            let message = String::from_utf8_lossy(&note.message).trim_end_matches('\0').into();
            snapshot.panic = Some((note.place.to_string(), message));
        }
        for index in 0..inspection.queues {
            let mut queue = snapshot.describe(rank, &answer[0].load(header + index * stride)?)?;
            if queue.thread == failure.thread {
                queue.wait.timed_out_after = timed_out_after;
                if let Some(Fault::QueueFull { .. }) = failure.fault.fault() {
                    queue.wait.awaits += ", with its queue full";
                }
            }
            snapshot.queues.push(queue);
        }
        if let Some(wait @ Wait { peer: Some(peer), .. }) =
            rank.world.state.with(|state| state.host_waits.get(&rank.number()).cloned())
        {
            snapshot.queues.push(Queue {
                thread: ThreadId(u64::MAX),
                head_id: wait.sequence as u32,
                awaits: Awaits::Call(peer),
                wait,
            });
        }
        Ok(snapshot)
    }

    pub fn operation_name(&self) -> String {
        self.operation.map_or_else(|| "set-up".into(), |operation| operation.to_string())
    }

    fn describe(&self, rank: &Rank, report: &QueueReport) -> Result<Queue> {
        let mut wait = Wait {
            rank: rank.number(),
            thread: thread_name(report.thread),
            operation: self.operation_name(),
            sequence: self.started,
            location: (report.source.line != 0).then(|| report.source.to_string()),
            ..Wait::default()
        };
        let local = |what: String| match report.recorder {
            ThreadId(0) => (Awaits::Unseen, format!("{what}, which no queued task records")),
            recorder => {
                (Awaits::Thread(recorder), format!("{what} from {}", thread_name(recorder)))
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
        Ok(Queue { thread: report.thread, head_id: report.head.id(), awaits, wait })
    }
}

/// If the fault is a wait that ran out, after how many seconds.
fn expiry(fault: Fault, failure: &Failure, head: Option<Task>) -> Option<u32> {
    match (fault, head) {
        (
            Fault::QueueFull { seconds, .. }
            | Fault::TurnTimeout { seconds }
            | Fault::JoinTimeout { seconds },
            _,
        ) => Some(seconds as u32),
        // The error type of an expired wait is not documented, but nothing else can fail one.
        (
            Fault::TaskFailed { error_type, .. },
            Some(Task::NotifyWait { timeout: timeout @ 1.., .. }),
        ) => (!ErrorType::from_bits_truncate(error_type as u8)
            .intersects(ErrorType::BAD_SQE | ErrorType::CONFLICT))
        .then_some(timeout),
        (Fault::TaskFailed { error_type, .. }, Some(Task::CondWait { .. }))
            if error_type as u8 & ErrorType::TIMEOUT.bits() != 0 =>
        {
            failure
                .head
                .credit()
                .map(|credit| ((u64::from(credit) << 32) as f64 / 1e9).round() as u32)
        }
        _ => None,
    }
}
