//! Takes a [`Snapshot`] of a rank: the kernel reports the entry at the head of each busy queue, and
//! this says what each one waits for.

use aicpu_shared::control;
use aicpu_shared::sqe::{CountOp, Task};
use aicpu_shared::status::{Inspection, QueueReport};

use super::Rank;
use super::world::Inspect;
use crate::control::Tables;
use crate::device::Region;
use crate::diagnosis::{self, Awaits, Queue, Snapshot, StreamSharers, thread_name};
use crate::{Fault, Result, ThreadId, Wait};

/// The most busy queues of one rank that a diagnosis looks at.
const MAX_QUEUES: u64 = 256;

impl Inspect for Rank {
    fn snapshot(&self) -> Result<Snapshot> {
        let (header, stride) = (size_of::<Inspection>() as u64, size_of::<QueueReport>() as u64);
        let answer = [Region::allocate(self.device(), header + MAX_QUEUES * stride)?];
        let entry = (&control::Inspect {}).into();
        let status = self.context.control_with(entry, Tables::of_locals(&answer))?;
        let inspection: Inspection = answer[0].load(0)?;
        let history = self.history.lock();
        let (operation, behind) = (history.get(status.started), history.launched > status.started);
        drop(history);
        let mut snapshot = Snapshot {
            issuing: inspection.issuing != 0,
            started: status.started,
            operation: operation.map_or_else(|| "set-up".into(), |operation| operation.describe()),
            stream: operation.map(|operation| operation.stream),
            called_at: operation.map(|operation| operation.at.as_nanos() as i64),
            taken_at: self.device().now().as_nanos() as i64,
            behind,
            peers: self.endpoint().ends().map(|((peer, _), _)| peer).collect(),
            ..Snapshot::default()
        };
        let (own, failure, generation) =
            (self.number(), &status.failure, self.device().soc().generation());
        let (fault, head) = (failure.fault.fault(), failure.head.decode(generation).ok());
        let head = head.map(|decoded| decoded.task);
        let expired = fault.and_then(|fault| diagnosis::expired_after(fault, failure, head));
        for index in 0..inspection.queues {
            let mut queue = describe(self, &snapshot, &answer[0].load(header + index * stride)?)?;
            if queue.thread == failure.thread.0 {
                queue.wait.timed_out_after = expired;
                if let Some(Fault::QueueFull { .. }) = fault {
                    queue.wait.awaits += ", with its queue full";
                }
            }
            snapshot.queues.push(queue);
        }
        if let Some(fault) = fault.filter(|_| expired.is_none()) {
            snapshot.fault = Some(match fault {
                Fault::Panic {} => {
                    diagnosis::describe_panic(own, &snapshot, failure, &self.context.panic_note()?)
                }
                _ => {
                    diagnosis::describe_fault((own, generation), &snapshot, (fault, failure, head))
                }
            });
        }
        if let Some(wait @ Wait { peer: Some(peer), .. }) = self.host_wait.lock().clone() {
            let (head_id, awaits) = (wait.sequence as u32, Awaits::Call(peer));
            snapshot.queues.push(Queue { thread: u64::MAX, head_id, awaits, wait });
        }
        Ok(snapshot)
    }

    fn stream_sharers(&self, sequence: u64) -> Option<StreamSharers> {
        let stream = self.history.lock().get(sequence)?.stream;
        let ranks = self.busy_streams().into_iter().flat_map(|stream| stream.watchers::<Rank>());
        let others = ranks.filter(|other| !std::ptr::eq(&**other, self));
        Some((stream, others.map(|other| (other.world.clone() as _, other.number())).collect()))
    }
}

/// Says what the entry at the head of a queue waits for.
fn describe(rank: &Rank, snapshot: &Snapshot, report: &QueueReport) -> Result<Queue> {
    let mut wait = Wait::default();
    (wait.rank, wait.thread) = (rank.number(), thread_name(report.thread));
    (wait.operation, wait.sequence) = (snapshot.operation.clone(), snapshot.started);
    wait.location = (report.source.line != 0).then(|| report.source.to_string());
    let local = |what: String| match report.recorder {
        ThreadId(0) => (Awaits::Unseen, format!("{what}, which no queued task records")),
        recorder => (Awaits::Thread(recorder.0), format!("{what} from {}", thread_name(recorder))),
    };
    let generation = rank.device().soc().generation();
    let (awaits, words) = match report.head.decode(generation).map(|decoded| decoded.task) {
        Ok(Task::NotifyWait { notify_id: id, .. }) => {
            let channel = rank.endpoint().ends().find_map(|((peer, _), notifies)| {
                Some((peer, ["ACK", "DATA"][notifies.iter().position(|own| own.id == id)? % 2]))
            });
            (wait.notify, wait.peer) = (Some(id), channel.map(|(peer, _)| peer));
            match channel {
                Some((peer, role)) => {
                    (Awaits::Peer(peer), format!("notify {id} ({role}) from rank {peer}"))
                }
                None => local(format!("notify {id}")),
            }
        }
        Ok(Task::Count { op: CountOp::WaitBits | CountOp::WaitEqual, notify_id, value }) => {
            wait.notify = Some(notify_id);
            local(format!("{value:#x} on count notify {notify_id}"))
        }
        Ok(Task::CondWait { wait_addr, value_addr, .. }) => {
            let read = |address| Region::borrowed(rank.device(), address, 2).load::<u16>(0);
            let (turn, held) = (read(value_addr)?, read(wait_addr)?);
            let words =
                format!("turn {turn} at the commit counter {wait_addr:#x}, which holds {held}");
            (Awaits::Commit, words)
        }
        Ok(task) => (Awaits::Nothing, task.display(generation).to_string()),
        Err(error) => (Awaits::Nothing, error.to_string()),
    };
    wait.awaits = words;
    Ok(Queue { thread: report.thread.0, head_id: report.head.id(), awaits, wait })
}
