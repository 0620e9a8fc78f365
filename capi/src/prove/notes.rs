//! Names each call in the same way on all its ranks, and queues its notes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use aicpu_host::runtime::claim::{Claim, Note, Place};
use aicpu_host::runtime::{DeviceId, StreamHandle};
use parking_lot::Mutex;

use crate::state::{machine, streams};

/// The calls of one communicator that its ranks make in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    Collectives,
    Sends { to: u32 },
    Receives { from: u32 },
}

/// How many calls of each series have succeeded, by communicator.
static COUNTS: Mutex<BTreeMap<(u64, Series), u64>> = Mutex::new(BTreeMap::new());

/// A claim whose first note has been queued on this stream.
struct Begun(DeviceId, StreamHandle, Claim);

thread_local! {
    /// Whether this thread is inside an operator. The operators that it calls are parts of it.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// How many groups this thread has open, and the calls whose work may wait for their end.
    static GROUP: RefCell<(u32, Vec<Begun>)> = RefCell::default();
}

/// Makes an operator's `call`, between the notes of the claims that `describe` returns. That gets
/// the caller's rank and the number of ranks, and returns `None` if the arguments make no sense.
pub fn around(
    (operator, comm, stream): (&str, u64, u64),
    describe: impl FnOnce(u32, u32) -> Option<Vec<(Series, Claim)>>,
    call: impl FnOnce() -> u32,
) -> u32 {
    if IS_INSIDE.replace(true) {
        return call();
    }
    let (series, begun) = begin(operator, comm, stream, describe).unwrap_or_default();
    let status = call();
    IS_INSIDE.set(false);
    if status != 0 {
        series.into_iter().for_each(|it| *COUNTS.lock().entry((comm, it)).or_insert(1) -= 1);
    }
    let is_deferred = status == 0 && waits_for_group(operator);
    GROUP.with_borrow_mut(|(depth, deferred)| match *depth {
        1.. if is_deferred => deferred.extend(begun),
        _ => end(begun, status),
    });
    status
}

/// Whether a group defers an operator's work. It queues a collective at once.
fn waits_for_group(operator: &str) -> bool {
    matches!(operator, "HcclSend" | "HcclRecv")
}

pub fn group_start(call: impl FnOnce() -> u32) -> u32 {
    let status = call();
    GROUP.with_borrow_mut(|(depth, _)| *depth += u32::from(status == 0));
    status
}

pub fn group_end(call: impl FnOnce() -> u32) -> u32 {
    let status = call();
    GROUP.with_borrow_mut(|(depth, deferred)| {
        *depth = depth.saturating_sub(1);
        if *depth == 0 {
            end(std::mem::take(deferred), status);
        }
    });
    status
}

fn begin(
    operator: &str,
    comm: u64,
    stream: u64,
    describe: impl FnOnce(u32, u32) -> Option<Vec<(Series, Claim)>>,
) -> Option<(Vec<Series>, Vec<Begun>)> {
    let aicpu_hccl::Identity { name, device, rank, ranks } = aicpu_hccl::identify(comm)?;
    let runtime = machine::runtime().ok()?;
    let stream = StreamHandle(streams::resolve(&*runtime, device, stream).ok()?.handle);
    let (mut counted, mut begun) = (Vec::new(), Vec::new());
    for (series, claim) in describe(rank, ranks)? {
        let number = *COUNTS.lock().entry((comm, series)).and_modify(|it| *it += 1).or_insert(1);
        let message = |from, to| (format!("{name} {from}>{to} {number}"), "HcclSend/HcclRecv", 2);
        let (call, operator, parties) = match series {
            Series::Collectives => (format!("{name} {operator} {number}"), operator, ranks),
            Series::Sends { to } => message(rank, to),
            Series::Receives { from } => message(from, rank),
        };
        let claim = Claim { call, operator: operator.into(), parties, rank, ranks, ..claim };
        let note = Note { place: Place::Before, claim };
        counted.push(series);
        // If the stream takes no note, the operator will refuse it too.
        if runtime.annotate(device, stream, &note).is_ok() {
            begun.push(Begun(device, stream, note.claim));
        }
    }
    Some((counted, begun))
}

fn end(begun: Vec<Begun>, status: u32) {
    let place = if status == 0 { Place::After } else { Place::AfterRefusal };
    for Begun(device, stream, claim) in begun {
        // Without this note the call counts as unfinished, which fails the proof.
        _ = machine::runtime().and_then(|it| it.annotate(device, stream, &Note { place, claim }));
    }
}
