//! Describes in words a fault that a rank's kernel has reported.

use aicpu_shared::completion::{
    ErrorType, SDMA_READ_ERROR, SDMA_READ_UNANSWERED, SDMA_WRITE_UNANSWERED, UbStatus,
};
use aicpu_shared::launch::Range;
use aicpu_shared::sqe::{Generation, Task, kind};
use aicpu_shared::status::{Failure, PanicNote};
use aicpu_shared::wqe::{Request, Verb};

use super::snapshot::{Snapshot, thread_name};
use crate::{Cause, CauseKind, Diagnosis, Fault, ThreadId};

fn operation(snapshot: &Snapshot, failure: &Failure) -> String {
    format!("operation {} ({})", failure.sequence, snapshot.operation)
}

/// Describes a panic in the kernel of `rank`.
pub fn describe_panic(
    rank: u32,
    snapshot: &Snapshot,
    failure: &Failure,
    note: &PanicNote,
) -> Cause {
    let (line, said) = (note.place.to_string(), String::from_utf8_lossy(&note.message));
    let (place, said) = (operation(snapshot, failure), said.trim_end_matches('\0'));
    let message = format!("the kernel of rank {rank} panicked at {line} in {place}: {said}");
    let mut cause = Diagnosis::plain(CauseKind::Panic, [rank], message).cause;
    cause.location = Some(line);
    cause
}

/// Describes a poll of device memory that timed out. `now` is what a copy by the host reads there.
pub fn describe_poll_timeout(
    rank: u32,
    snapshot: &Snapshot,
    (fault, failure): (Fault, &Failure),
    now: Option<u64>,
) -> Cause {
    let place = operation(snapshot, failure);
    let mut message = format!("the kernel of rank {rank} stopped in {place}: {fault}");
    if let (Fault::PollTimeout { seen, .. }, Some(now)) = (fault, now)
        && now != seen
    {
        message += &format!(
            "; memory now holds the newer value {now:#x}, so the write came late or the AICPU read a stale cache line"
        );
    }
    Diagnosis::plain(CauseKind::Timeout, [rank], message).cause
}

/// Describes any other fault of the kernel of `rank`. `head` is the entry at which its queue
/// stopped, and `overrun` is from [`describe_overrun`].
pub fn describe_fault(
    (rank, generation): (u32, Generation),
    snapshot: &Snapshot,
    (fault, failure, head): (Fault, &Failure, Option<Task>),
    overrun: Option<String>,
) -> Cause {
    let place = operation(snapshot, failure);
    let cause = |kind, message| Diagnosis::plain(kind, [rank], message).cause;
    let Fault::TaskFailed { error_type, error_code, sqe_type } = fault else {
        let message = format!("the kernel of rank {rank} stopped in {place}: {fault}");
        return cause(CauseKind::Kernel, message);
    };
    let queue = snapshot.queues.iter().find(|queue| queue.thread == failure.thread.0);
    let status = UbStatus::of(error_code as u32).filter(|_| sqe_type as u8 == kind::UB);
    let task = match (head, queue) {
        // That has the doorbell's WQEs too.
        (Some(Task::UbDoorbell { .. }), Some(queue)) => queue.wait.awaits.clone(),
        (Some(task), _) => task.display(generation).to_string(),
        (None, _) => format!("an entry of type {sqe_type}"),
    };
    let reason = match (sqe_type as u8, error_code as u32) {
        (kind::SDMA, SDMA_READ_ERROR) => "memory returned an error on a read".into(),
        (kind::SDMA, SDMA_WRITE_UNANSWERED) => "a write got no answer".into(),
        (kind::SDMA, SDMA_READ_UNANSWERED) => "a read got no answer".into(),
        _ => status.map_or_else(
            || {
                format!(
                    "{:?}, code {error_code:#x}",
                    ErrorType::from_bits_truncate(error_type as u8)
                )
            },
            |status| format!("{} (UB status {})", status.reason(), status as u8),
        ),
    };
    let reason =
        overrun.map_or_else(|| reason.clone(), |overrun| format!("{overrun}, so {reason}"));
    let thread = match failure.thread {
        ThreadId(0) => String::new(),
        thread => format!(" {}", thread_name(thread)),
    };
    let location = queue.and_then(|queue| queue.wait.location.as_ref());
    let location = location.map_or_else(String::new, |location| format!(", queued at {location}"));
    let message =
        format!("a task of rank {rank}{thread} failed in {place}: {reason}: {task}{location}");
    match (status, queue.and_then(|queue| queue.wait.peer)) {
        (Some(UbStatus::RetriesExhausted | UbStatus::NoAcknowledgement), Some(peer)) => {
            let [a, b] = [rank.min(peer), rank.max(peer)];
            let message = format!("the link between ranks {a} and {b} is down: {message}");
            Diagnosis::plain(CauseKind::Link, [a, b], message).cause
        }
        _ => cause(CauseKind::Task, message),
    }
}

/// If a copy starts in one of the named `windows` and runs past its end, gives the sizes of both.
/// For a doorbell, the copy is its first `wqe`.
pub fn describe_overrun(
    task: Task,
    wqe: Option<Request>,
    windows: &[(String, Range)],
) -> Option<String> {
    // A peer's address says nothing about this rank's memory.
    let (src, dst, len) = match (task, wqe.map(|wqe| wqe.verb)) {
        (Task::Sdma { src, dst, len, .. }, _) => (src, dst, len),
        (_, Some(Verb::Write { local, .. })) => (local.address, 0, local.len),
        (_, Some(Verb::Read { local, .. })) => (0, local.address, local.len),
        _ => return None,
    };
    [("reads", src), ("writes", dst)].into_iter().find_map(|(verb, address)| {
        let around = windows.iter().filter_map(|(name, window)| {
            let offset = address.checked_sub(window.address)?;
            Some((window.len.checked_sub(offset)?, offset, name, window.len))
        });
        // The byte after a window may be the first of another allocation, so it is not inside.
        let (room, offset, name, size) = around.max().filter(|&(room, ..)| room > 0)?;
        (room < len.into()).then(|| {
            format!("it {verb} {len} bytes at offset {offset} of {name}, which has {size} bytes")
        })
    })
}

/// Describes why a primitive has refused a call of a C kernel.
pub fn describe_refusal(fault: Fault) -> String {
    let Fault::OutOfBounds { offset, len, size } = fault else { return fault.to_string() };
    // An address below the window has wrapped around.
    let (offset, window) = (offset as i64, "the peer's HCCL buffer or registered memory");
    format!("{len} bytes at offset {offset} leave {window}, which has {size} bytes")
}

/// If the fault is a wait that timed out, returns after how many seconds.
pub fn expired_after(fault: Fault, failure: &Failure, head: Option<Task>) -> Option<u32> {
    let error = match fault {
        Fault::QueueFull { seconds, .. }
        | Fault::JettyFull { seconds, .. }
        | Fault::TurnTimeout { seconds }
        | Fault::JoinTimeout { seconds } => return Some(seconds as u32),
        Fault::TaskFailed { error_type, .. } => ErrorType::from_bits_truncate(error_type as u8),
        _ => return None,
    };
    match head? {
        // The error type of an expired wait is not documented, but nothing else can fail a valid
        // one.
        Task::NotifyWait { timeout: timeout @ 1.., .. } => {
            (!error.intersects(ErrorType::BAD_SQE | ErrorType::CONFLICT)).then_some(timeout)
        }
        Task::CondWait { .. } if error.contains(ErrorType::TIMEOUT) => {
            Some(((u64::from(failure.head.credit()?) << 32) as f64 / 1e9).round() as u32)
        }
        _ => None,
    }
}
