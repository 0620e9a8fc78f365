//! The entry point that reads the rings for a diagnosis.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::FaultRecord;
use aicpu_shared::control::{Inspect, Poll};
use aicpu_shared::sqe::{ADDRESS_BITS, Sqe, kind};
use aicpu_shared::status::{Inspection, QueueReport, SignalReport, SignalSummary, SourceLine};
use aicpu_shared::wqe::Wqe;
use zerocopy::FromZeros;

use super::control::{Control, poll};
use crate::launch::context::Context;
use crate::raw::jetty::Port;
use crate::raw::thread_state::ThreadState;
use crate::{Channel, Local, NotifyId, Result, ThreadId};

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
        let mut report = QueueReport {
            thread: thread.id,
            recorder: recorder.map_or(ThreadId(0), |recorder| recorder.id),
            head,
            source: SourceLine::new(thread.lines.of(&head)),
            ..FromZeros::new_zeroed()
        };
        report_jetty(context, thread, &mut report);
        let offset = size_of::<Inspection>() as u64 + queues * size_of::<QueueReport>() as u64;
        queues += u64::from(answer.store(offset, report).is_ok());
    }
    let issuing = context.health.mutex.is_locked() && !context.health.stalled.load(Relaxed);
    if let Ok(signals) = control.buffer(1) {
        // If the reports do not fit, the summary stays zero, which says that nothing is known.
        let _ = count_signals(context, signals);
    }
    let refused = control.comm.c_lock.last_fault.lock().map_or(FaultRecord::NONE, Into::into);
    answer.store(0, Inspection { queues, issuing: issuing.into(), refused })
}

/// If the head of a queue is a UB doorbell, adds what it releases to its report.
#[inline(never)]
fn report_jetty(context: &Context, thread: &ThreadState, report: &mut QueueReport) -> Option<()> {
    let (port, mut wqes) = thread.jetties.released_by(&report.head)?;
    report.first_wqe = wqes.next()?;
    report.wqes = 1 + wqes.count() as u32;
    let mut channels =
        context.channels.as_flattened().iter().filter_map(|it| it.get().map(Channel));
    report.peer = channels.find(|&channel| is_on(channel, port, &report.first_wqe))?.peer();
    Some(())
}

/// Whether a WQE of a jetty on `port` goes over `channel`.
fn is_on(channel: Channel, port: Port, wqe: &Wqe) -> bool {
    channel.ub().is_some_and(|ub| (ub.port, ub.peer()) == (port, wqe.0[0].peer()))
}

/// Whether the queue of `thread` holds the record that would end `wait`.
fn will_record(thread: &ThreadState, wait: &Sqe) -> bool {
    let ring = &thread.ring.view;
    let Ok((head, tail)) = ring.head_and_tail() else { return false };
    let end = if tail < head { tail + ring.depth } else { tail };
    let mut entries = (head..end).map(|slot| ring.entry(slot));
    entries.any(|sqe| sqe.kind() == kind::RECORD && notify_of(&sqe) == notify_of(wait))
}

/// Counts the records and waits that the rings still hold, for each notify of each channel.
fn count_signals(context: &Context, answer: Local) -> Result {
    let mut summary = SignalSummary {
        reports: 0,
        coverage: SignalSummary::EVERYTHING,
        running: context.health.mutex.is_locked().into(),
    };
    let lanes = context.channels.iter().flat_map(|lanes| lanes.iter().enumerate());
    for (lane, state) in lanes.filter_map(|(lane, state)| Some((lane, state.get()?))) {
        let end = Channel(state).end();
        for (index, (id, address)) in end.notifies() {
            let mut report = SignalReport {
                peer: end.peer,
                lane: lane as u32,
                index,
                ..SignalReport::new_zeroed()
            };
            for thread in context.threads.with_queues() {
                let coverage =
                    count_on_thread(context, thread, (Channel(state), id, address), &mut report)?;
                summary.coverage = summary.coverage.min(coverage);
            }
            if report.records + report.waits > 0 {
                let offset = size_of::<SignalSummary>() as u64
                    + summary.reports * size_of::<SignalReport>() as u64;
                answer.store(offset, report)?;
                summary.reports += 1;
            }
        }
    }
    answer.store(0, summary)
}

/// Adds one ring's waits for the notify `id` and records of the notify at `address` to `report`,
/// newest first. It returns how far back the ring goes, as a [`SignalSummary::coverage`].
fn count_on_thread(
    context: &Context,
    thread: &ThreadState,
    (channel, id, address): (Channel, NotifyId, u64),
    report: &mut SignalReport,
) -> Result<u64> {
    let (ring, is_main) = (&thread.ring.view, thread.id.slot() == 0);
    let (head, tail) = ring.head_and_tail()?;
    let pending = if tail < head { tail + ring.depth - head } else { tail - head };
    // On the main thread an operation begins at its wait for `go`. The others keep a count.
    let (mut is_recent, last_entries) = (true, thread.last_entries.load(Relaxed));
    for age in 1..ring.depth {
        is_recent &= is_main || age <= last_entries;
        let sqe = ring.entry(tail + ring.depth - age);
        let waits_for = |id: NotifyId| sqe.kind() == kind::WAIT && notify_of(&sqe) == id.0;
        let Some(records) = records_in(thread, sqe, (channel, address)) else { break };
        if sqe.kind() == 0 {
            // No entry has this type, so the slot has never been written.
            return Ok(SignalSummary::EVERYTHING);
        } else if waits_for(id) {
            report.waits += 1;
            report.recent_waits += u32::from(is_recent);
        } else if records > 0 {
            if report.records == 0 {
                (report.thread, report.source) =
                    (thread.id, SourceLine::new(thread.lines.of(&sqe)));
            }
            report.records += records;
            report.recent_records += records * u32::from(is_recent && is_main);
            report.pending_records += records * u32::from(age <= pending);
        } else if waits_for(context.go) {
            is_recent = false;
        }
    }
    Ok(if is_main && is_recent { SignalSummary::LESS } else { SignalSummary::LAST_OPERATION })
}

/// How often an entry records the peer's notify at `address`: by writing a value, between servers by
/// a copy, or over UB with its WQEs. It is `None` once the jetty no longer has those.
#[inline(never)]
fn records_in(
    thread: &ThreadState,
    mut sqe: Sqe,
    (channel, address): (Channel, u64),
) -> Option<u32> {
    if let Some((port, wqes)) = thread.jetties.released_by(&sqe) {
        let records =
            |wqe: Wqe| is_on(channel, port, &wqe) && wqe.signalled_address() == Some(address);
        return wqes.map(|wqe| u32::from(records(wqe))).reduce(|sum, one| sum + one);
    }
    let written = sqe.0[2] & ((1 << ADDRESS_BITS) - 1);
    let is_record = sqe.kind() == kind::WRITE_VALUE && written == address
        || sqe.sdma_addresses_mut().is_some_and(|[_, destination]| *destination == address);
    Some((is_record && channel.ub().is_none()).into())
}

/// The notify's id in a record or a wait, with the bit that tells count notifies from plain ones.
fn notify_of(sqe: &Sqe) -> u32 {
    sqe.0[1] as u32 & 0x7FFF_FFFF
}
