//! Takes a [`Snapshot`] of a rank: the kernel reports the entry at the head of each busy queue, and
//! this says what each one waits for.

use std::sync::Arc;

use aicpu_shared::control;
use aicpu_shared::launch::Range;
use aicpu_shared::mc2_server::area::slot_of_commit;
use aicpu_shared::sqe::{CountOp, Task};
use aicpu_shared::status::{Inspection, QueueReport, SignalReport, SignalSummary, SourceLine};
use aicpu_shared::wqe::Request;
use parking_lot::Mutex;

use super::Rank;
use super::history::History;
use super::world::Inspect;
use crate::control::{Context, Tables, ThreadTable};
use crate::device::{Blocked, Lock, Notify, Region};
use crate::diagnosis::{
    self, Awaits, Chain, Coverage, Evidence, Queue, Signal, Signals, Snapshot, notify_role,
    thread_name,
};
use crate::runtime::StreamHandle;
use crate::transport::ChannelKey;
use crate::{Fault, Result, ThreadId, Wait};

/// The most busy queues of one rank that a diagnosis looks at.
const MAX_QUEUES: u64 = 256;

/// A channel, and the notifies at this rank's end of it.
type ChannelEnd = (ChannelKey, Vec<Arc<Notify>>);

impl Rank {
    /// The streams at the ends of the chains of events that `streams` wait for.
    fn blockers(&self, streams: Vec<StreamHandle>) -> Vec<StreamHandle> {
        let blocker =
            |stream| self.device().call(|runtime, id| runtime.blocking_stream(id, stream));
        streams.into_iter().flat_map(blocker).collect()
    }

    /// If the program `process` is blocked on an operation that cannot end before this rank has
    /// called it too, this returns that operation's wait.
    pub fn holds_up(&self, process: u32) -> Option<Wait> {
        let own = self.number();
        let uncalled = self.world.job.state.with(|state| state.calls.waits_for(own));
        let graph = uncalled.first().and_then(|_| self.world.snapshots().ok())?;
        let stuck = graph.waits_on_rank(own);
        uncalled.into_iter().find(|call| {
            graph.0[call.rank as usize].blocks_process == Some(process)
                && stuck.iter().any(|wait| (wait.rank, wait.sequence) == (call.rank, call.sequence))
        })
    }

    /// The memory of this rank that peers may access, each part with its name in a diagnosis.
    fn windows(&self) -> Vec<(String, Range)> {
        let (own, endpoint) = (self.number(), self.endpoint());
        let name = |what| format!("the {what} of rank {own}");
        let staging = [&endpoint.staging.inbox, &endpoint.staging.outbox];
        let mut all = Vec::from(staging.map(|part| (name("staging (HCCL) buffer"), part.range())));
        let registered = endpoint.registered.lock();
        all.extend(registered.iter().map(|part| (name("registered memory"), part.range())));
        all
    }
}

impl Inspect for Rank {
    fn snapshot(&self) -> Result<Snapshot> {
        let ends = Vec::from_iter(self.endpoint().ends());
        let is_busy = !self.busy_streams().is_empty();
        let mut snapshot =
            take_snapshot(&self.context, (&self.history, is_busy), &ends, || self.windows())?;
        if let Some(wait @ Wait { peer: Some(peer), .. }) = self.host_wait.lock().clone() {
            let (head_id, awaits) = (wait.sequence as u32, Awaits::Call(peer));
            snapshot.queues.push(Queue { thread: u64::MAX, head_id, awaits, wait, channel: None });
        }
        let blockers = self.blockers(Blocked::streams(self.device().id()));
        snapshot.is_program_blocked = !blockers.is_empty();
        snapshot.blocks_process = snapshot.runs_on(&blockers).then(std::process::id);
        Ok(snapshot)
    }

    fn follow_stream(&self, sequence: u64, chain: Chain) -> Option<Chain> {
        // The rank needs the stream of its operation. Before its call, it needs the program.
        let own = self.history.lock().get(sequence).map(|operation| operation.stream);
        let needed = own.map_or_else(|| Blocked::streams(self.device().id()), |own| vec![own]);
        let blockers = self.blockers(needed);
        let is_on_blocker = |rank: &Arc<Rank>| {
            rank.busy_streams().iter().any(|stream| blockers.contains(&stream.raw.handle))
        };
        let (ahead, seen) =
            self.others_on_device().into_iter().filter(is_on_blocker).find_map(|other| {
                let seen = other.world.snapshot(other.number()).ok()?;
                seen.runs_on(&blockers).then_some((other, seen))
            })?;
        diagnosis::follow_operation(&*ahead.world, (ahead.number(), &seen), chain)
    }
}

/// What is kept of a rank that has launched a user's kernel and has been dropped. Another rank may
/// yet get stuck because of a record in its rings.
struct FinishedRank {
    _threads: Arc<Lock<ThreadTable>>,
    context: Arc<Context>,
    history: Mutex<History>,
    ends: Vec<ChannelEnd>,
}

impl Inspect for FinishedRank {
    fn snapshot(&self) -> Result<Snapshot> {
        take_snapshot(&self.context, (&self.history, false), &self.ends, Vec::new)
    }

    fn follow_stream(&self, _: u64, _: Chain) -> Option<Chain> {
        None
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let (world, history) = (&self.world, std::mem::take(self.history.get_mut()));
        // A host thread's stream must not be kept, since dropping it is what waits for its work.
        let is_needed = history.has_user_kernels
            && world.job.ensure_healthy().is_ok()
            && !self.health.get_mut().stopped
            && self.threads.lock().host_streams().is_empty();
        if is_needed {
            let finished: Arc<dyn Inspect> = Arc::new(FinishedRank {
                _threads: self.threads.clone(),
                context: self.context.clone(),
                history: Mutex::new(history),
                ends: self.endpoint().ends().collect(),
            });
            world.ranks.lock().insert(self.number(), Arc::downgrade(&finished));
            world.finished_ranks.lock().push(finished);
        }
    }
}

/// `is_busy` says whether any stream has work of the rank.
fn take_snapshot(
    context: &Context,
    (history, is_busy): (&Mutex<History>, bool),
    ends: &[ChannelEnd],
    windows: impl FnOnce() -> Vec<(String, Range)>,
) -> Result<Snapshot> {
    let (header, stride) = (size_of::<Inspection>() as u64, size_of::<QueueReport>() as u64);
    let device = &context.device;
    let mut answer = vec![Region::allocate(device, header + MAX_QUEUES * stride)?];
    if history.lock().has_user_kernels {
        let notifies: usize = ends.iter().map(|(_, notifies)| notifies.len()).sum();
        let bytes = size_of::<SignalSummary>() + notifies * size_of::<SignalReport>();
        answer.push(Region::with_bytes(device, &vec![0; bytes])?);
    }
    let entry = (&control::Inspect {}).into();
    let status = context.control_with(entry, Tables::of_locals(&answer))?;
    let inspection: Inspection = answer[0].load(0)?;
    let history = history.lock();
    let operation = history.get(status.started);
    // A replay brings an old number back, at a time and on a stream that we do not know.
    let eager = operation.filter(|operation| !operation.is_captured);
    let behind = if history.is_captured(status.started) {
        is_busy
    } else {
        history.launched > status.started
    };
    drop(history);
    let mut snapshot = Snapshot {
        issuing: inspection.issuing != 0,
        started: status.started,
        operation: operation.map_or_else(|| "set-up".into(), |operation| operation.describe()),
        stream: eager.map(|operation| operation.stream),
        called_at: eager.map(|operation| operation.at.as_nanos() as i64),
        taken_at: device.now().as_nanos() as i64,
        behind,
        refusal: inspection.refused.fault().map(diagnosis::describe_refusal),
        peers: ends.iter().map(|((peer, _), _)| *peer).collect(),
        is_user_kernel: operation.is_some_and(|operation| operation.is_user_kernel),
        signals: answer.get(1).map(|signals| read_signals(signals, behind)).transpose()?,
        ..Snapshot::default()
    };
    let (own, failure, generation) = (context.rank, &status.failure, device.soc().generation());
    let (fault, head) = (failure.fault.fault(), failure.head.decode(generation).ok());
    let head = head.map(|decoded| decoded.task);
    let expired = fault.and_then(|fault| diagnosis::expired_after(fault, failure, head));
    let mut failed_wqe = None;
    for index in 0..inspection.queues {
        let report: QueueReport = answer[0].load(header + index * stride)?;
        let mut queue = describe(context, ends, &snapshot, &report)?;
        if queue.thread == failure.thread.0 {
            (queue.wait.timed_out_after, failed_wqe) = (expired, first_wqe(&report));
            queue.wait.awaits += match fault {
                Some(Fault::QueueFull { .. }) => ", with its queue full",
                Some(Fault::JettyFull { .. }) => ", with its jetty full",
                _ => "",
            };
        }
        snapshot.queues.push(queue);
    }
    if let Some(fault) = fault.filter(|_| expired.is_none()) {
        snapshot.fault = Some(match fault {
            Fault::Panic {} => {
                diagnosis::describe_panic(own, &snapshot, failure, &context.panic_note()?)
            }
            Fault::PollTimeout { address, bytes, .. } => {
                let now = read_word(context, address, bytes);
                diagnosis::describe_poll_timeout(own, &snapshot, (fault, failure), now)
            }
            _ => {
                let overrun =
                    head.and_then(|task| diagnosis::describe_overrun(task, failed_wqe, &windows()));
                let fault = (fault, failure, head);
                diagnosis::describe_fault((own, generation), &snapshot, fault, overrun)
            }
        });
    }
    Ok(snapshot)
}

/// Reads a little-endian word of at most 8 bytes with a host copy.
fn read_word(context: &Context, address: u64, bytes: u64) -> Option<u64> {
    let mut word = [0; 8];
    let part = word.get_mut(..bytes as usize)?;
    context.device.call(|runtime, id| runtime.download(id, address, part)).ok()?;
    Some(u64::from_le_bytes(word))
}

/// Reads the kernel's counts. `behind` says that an operation has not reached the kernel.
fn read_signals(answer: &Region, behind: bool) -> Result<Signals> {
    let summary: SignalSummary = answer.load(0)?;
    let read = |number| {
        let offset = size_of::<SignalSummary>() as u64 + number * size_of::<SignalReport>() as u64;
        let report: SignalReport = answer.load(offset)?;
        Ok(Signal {
            peer: report.peer,
            lane: report.lane,
            index: report.index,
            records: report.records,
            recent_records: report.recent_records,
            pending_records: report.pending_records,
            waits: report.waits,
            recent_waits: report.recent_waits,
            thread: thread_name(report.thread),
            location: location(&report.source),
        })
    };
    let coverage = match summary.coverage {
        SignalSummary::EVERYTHING => Coverage::Everything,
        SignalSummary::LAST_OPERATION => Coverage::LastOperation,
        _ => Coverage::Less,
    };
    let is_final = summary.coverage != 0 && summary.running == 0 && !behind;
    Ok(Signals { all: (0..summary.reports).map(read).collect::<Result<_>>()?, coverage, is_final })
}

fn location(source: &SourceLine) -> Option<String> {
    (source.line != 0).then(|| source.to_string())
}

fn first_wqe(report: &QueueReport) -> Option<Request> {
    report.first_wqe.decode().ok().map(|decoded| decoded.request)
}

/// Says what the entry at the head of a queue waits for.
fn describe(
    context: &Context,
    ends: &[ChannelEnd],
    snapshot: &Snapshot,
    report: &QueueReport,
) -> Result<Queue> {
    let mut wait = Wait::default();
    (wait.rank, wait.thread) = (context.rank, thread_name(report.thread));
    (wait.operation, wait.sequence) = (snapshot.operation.clone(), snapshot.started);
    wait.location = location(&report.source);
    let local = |what: String| match report.recorder {
        ThreadId(0) => (Awaits::Unseen, format!("{what}, which no queued task records")),
        recorder => (Awaits::Thread(recorder.0), format!("{what} from {}", thread_name(recorder))),
    };
    let (generation, mut channel) = (context.device.soc().generation(), None);
    let (awaits, words) = match report.head.decode(generation).map(|decoded| decoded.task) {
        Ok(Task::NotifyWait { notify_id: id, .. }) => {
            let end = ends.iter().find_map(|(key, notifies)| {
                Some((*key, notifies.iter().position(|own| own.id == id)? as u32))
            });
            (wait.notify, wait.peer) = (Some(id), end.map(|((peer, _), _)| peer));
            match end {
                Some(((peer, lane), index)) => {
                    channel = Some((lane, index));
                    (
                        Awaits::Peer(peer),
                        format!("notify {id} ({}) from rank {peer}", notify_role(index)),
                    )
                }
                None => local(format!("notify {id}")),
            }
        }
        Ok(Task::Count { op: CountOp::WaitBits | CountOp::WaitEqual, notify_id, value }) => {
            wait.notify = Some(notify_id);
            local(format!("{value:#x} on count notify {notify_id}"))
        }
        Ok(Task::CondWait { wait_addr, value_addr, .. }) => {
            let read = |address| Region::borrowed(&context.device, address, 2).load::<u16>(0);
            let (turn, held) = (read(value_addr)?, read(wait_addr)?);
            let slot = slot_of_commit(wait_addr, value_addr.wrapping_sub(4 * u64::from(turn)));
            let of = slot.map_or_else(String::new, |slot| format!(" of MC2 message {slot}"));
            let words =
                format!("turn {turn}{of} at the commit counter {wait_addr:#x}, which holds {held}");
            (if held >= turn { Awaits::UnseenCommit } else { Awaits::Commit }, words)
        }
        Ok(doorbell @ Task::UbDoorbell { .. }) if report.wqes > 0 => {
            let (&QueueReport { wqes, peer, .. }, doorbell) =
                (report, doorbell.display(generation));
            let first = first_wqe(report).map(|wqe| wqe.display(false).to_string());
            let first = first.unwrap_or_else(|| "malformed".into());
            let which = if wqes == 1 { "1 WQE".into() } else { format!("{wqes} WQEs") };
            wait.peer = Some(peer);
            (
                Awaits::Nothing,
                format!("{doorbell}, for {which} to rank {peer}, starting with {first}"),
            )
        }
        Ok(task) => (Awaits::Nothing, task.display(generation).to_string()),
        Err(error) => (Awaits::Nothing, error.to_string()),
    };
    wait.awaits = words;
    Ok(Queue { thread: report.thread.0, head_id: report.head.id(), awaits, wait, channel })
}
