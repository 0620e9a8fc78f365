//! The entry point that reads the rings for a diagnosis.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::{Inspect, Poll};
use aicpu_shared::sqe::{Sqe, kind};
use aicpu_shared::status::{Inspection, QueueReport, SourceLine};

use super::control::{Control, poll};
use crate::raw::thread_state::ThreadState;
use crate::{Result, ThreadId};

/// See [`Inspect`]. From these reports the host works out which queue waits for which.
pub fn inspect(control: &Control, _: &Inspect) -> Result {
    poll(control, &Poll {})?;
    let (context, answer) = (&control.comm.context, control.buffer(0)?);
    let mut queues = 0;
    for thread in context.threads.with_queues() {
        let Some(head) = thread.ring.view.running_entry()? else { continue };
        let recorder = context.threads.with_queues().find(|other| {
            head.kind() == kind::WAIT && other.id != thread.id && will_record(other, &head)
        });
        let report = QueueReport {
            thread: thread.id,
            recorder: recorder.map_or(ThreadId(0), |recorder| recorder.id),
            head,
            source: SourceLine::new(thread.lines.of(&head)),
        };
        let offset = size_of::<Inspection>() as u64 + queues * size_of::<QueueReport>() as u64;
        queues += u64::from(answer.store(offset, report).is_ok());
    }
    let issuing = context.health.mutex.is_locked() && !context.health.stalled.load(Relaxed);
    answer.store(0, Inspection { queues, issuing: issuing.into() })
}

/// Whether the queue of `thread` holds the record that would end `wait`.
fn will_record(thread: &ThreadState, wait: &Sqe) -> bool {
    // The notify's id, and the bit that tells count notifies from plain ones.
    let notify = |sqe: &Sqe| sqe.0[1] as u32 & 0x7FFF_FFFF;
    let ring = &thread.ring.view;
    let Ok((head, tail)) = ring.head_and_tail() else { return false };
    let end = if tail < head { tail + ring.depth } else { tail };
    let mut entries = (head..end).map(|slot| ring.entry(slot));
    entries.any(|sqe| sqe.kind() == kind::RECORD && notify(&sqe) == notify(wait))
}
