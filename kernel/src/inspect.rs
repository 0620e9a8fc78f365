//! Reads the rings back, so that the host can tell who waits on whom.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::{Inspect, Poll};
use aicpu_shared::sqe::{Sqe, kind};
use aicpu_shared::status::{Inspection, QueueReport, SourceLine};

use crate::control::{Control, poll};
use crate::raw::context::Context;
use crate::raw::twin::Twin;
use crate::{Local, Result, ThreadId};

/// See [`Inspect`].
pub fn inspect(control: &Control, _: &Inspect) -> Result {
    poll(control, &Poll {})?;
    let (context, answer) = (control.context, Local::new(control.block.local(0)?));
    let mut queues = 0;
    for twin in context.queues() {
        let (head, tail) = twin.ring.geometry.ends()?;
        let offset = size_of::<Inspection>() as u64 + queues * size_of::<QueueReport>() as u64;
        if head != tail
            && answer.store(offset, report(context, twin, twin.ring.geometry.entry(head))).is_ok()
        {
            queues += 1;
        }
    }
    let issuing = context.is_locked() && !context.stalled.load(Relaxed);
    answer.store(0, Inspection { queues, issuing: issuing.into() })
}

fn report(context: &Context, twin: &Twin, head: Sqe) -> QueueReport {
    let recorder = context.queues().find(|other| {
        head.kind() == kind::WAIT && other.id != twin.id && will_record(other, &head)
    });
    QueueReport {
        thread: twin.id,
        recorder: recorder.map_or(ThreadId(0), |twin| twin.id),
        head,
        source: SourceLine::new(twin.lines.of(&head)),
    }
}

fn will_record(twin: &Twin, wait: &Sqe) -> bool {
    // The notify's id, and the bit that tells count notifies from plain ones.
    let notify = |sqe: &Sqe| sqe.0[1] as u32 & 0x7FFF_FFFF;
    let ring = &twin.ring.geometry;
    let Ok((head, tail)) = ring.ends() else { return false };
    let end = if tail < head { tail + ring.depth } else { tail };
    (head..end)
        .map(|slot| ring.entry(slot))
        .any(|sqe| sqe.kind() == kind::RECORD && notify(&sqe) == notify(wait))
}
