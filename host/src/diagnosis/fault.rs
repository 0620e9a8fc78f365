//! A fault that a rank's kernel has reported, in words.

use aicpu_shared::completion::{
    ErrorType, SDMA_READ_ERROR, SDMA_READ_UNANSWERED, SDMA_WRITE_UNANSWERED,
};
use aicpu_shared::sqe::{Task, kind};
use aicpu_shared::status::Failure;

use super::snapshot::{Snapshot, thread_name};
use super::{Cause, CauseKind, Diagnosis};
use crate::rank::Rank;
use crate::{Fault, Result, ThreadId};

/// `head` is the entry at which the failure's queue stands.
pub fn describe(
    rank: &Rank,
    snapshot: &Snapshot,
    (fault, failure, head): (Fault, &Failure, Option<Task>),
) -> Result<Cause> {
    let number = rank.number();
    let place = format!("operation {} ({})", failure.sequence, snapshot.operation);
    let cause = |kind, message| Diagnosis::plain(kind, [number], message).cause;
    if let Fault::Panic {} = fault {
        let note = rank.context.panic_note()?;
        let (line, said) = (note.place.to_string(), String::from_utf8_lossy(&note.message));
        let said = said.trim_end_matches('\0');
        let message = format!("the kernel of rank {number} panicked at {line} in {place}: {said}");
        let mut cause = cause(CauseKind::Panic, message);
        cause.location = Some(line);
        return Ok(cause);
    }
    let Fault::TaskFailed { error_type, error_code, sqe_type } = fault else {
        let message = format!("the kernel of rank {number} stopped in {place}: {fault}");
        return Ok(cause(CauseKind::Kernel, message));
    };
    let task = head.map_or_else(
        || format!("an entry of type {sqe_type}"),
        |task| task.display(rank.device().soc().generation()).to_string(),
    );
    let reason = match (sqe_type as u8, error_code as u32) {
        (kind::SDMA, SDMA_READ_ERROR) => "memory returned an error on a read".into(),
        (kind::SDMA, SDMA_WRITE_UNANSWERED) => "a write got no answer".into(),
        (kind::SDMA, SDMA_READ_UNANSWERED) => "a read got no answer".into(),
        _ => format!("{:?}, code {error_code:#x}", ErrorType::from_bits_truncate(error_type as u8)),
    };
    let thread = match failure.thread {
        ThreadId(0) => String::new(),
        thread => format!(" {}", thread_name(thread)),
    };
    let queue = snapshot.queues.iter().find(|queue| queue.thread == failure.thread.0);
    let location = queue.and_then(|queue| queue.wait.location.as_ref());
    let location = location.map_or_else(String::new, |location| format!(", queued at {location}"));
    let message =
        format!("a task of rank {number}{thread} failed in {place}: {reason}: {task}{location}");
    Ok(cause(CauseKind::Task, message))
}

/// If the fault is a wait that ran out, after how many seconds.
pub fn expiry(fault: Fault, failure: &Failure, head: Option<Task>) -> Option<u32> {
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
