//! The checker's rule for the WQEs of one doorbell. They run as tasks of one queue, so its clock
//! orders them, although their flags may not.

use std::ops::Range;

use aicpu_shared::wqe::Verb;

use super::finding::FindingKind;
use super::order::Checker;
use crate::engine::QueueKey;
use crate::hw::ub::Posted;

/// Some bytes that a WQE writes or reads.
struct Use<'a> {
    wqe: &'a Posted,
    range: Range<u64>,
    writes: bool,
}

fn uses(wqe: &Posted) -> impl Iterator<Item = Use<'_>> {
    let remote = wqe.request.remote.address;
    let (written, read, len) = match wqe.request.verb {
        Verb::Write { local, .. } => (remote, Some(local.address), local.len),
        Verb::Read { local, .. } => (local.address, Some(remote), local.len),
        Verb::Inline { len, .. } => (remote, None, len.into()),
    };
    let bytes =
        move |at: u64, writes| Use { wqe, range: at..at.saturating_add(len.into()), writes };
    read.map(|at| bytes(at, false)).into_iter().chain([bytes(written, true)])
}

/// Finds two uses of the same bytes, one of them a write, that may happen in either order.
fn first_race(all: &[Posted]) -> Option<[Use<'_>; 2]> {
    if all.array_windows().all(|[earlier, later]| later.follows(earlier)) {
        return None;
    }
    let mut by_start = Vec::from_iter(all.iter().flat_map(uses));
    by_start.sort_by_key(|it| it.range.start);
    let mut open: Vec<Use> = Vec::new();
    for next in by_start {
        open.retain(|earlier| earlier.range.end > next.range.start);
        let races = |other: &Use| {
            let (a, b) = (next.wqe, other.wqe);
            (next.writes || other.writes) && a.index != b.index && !a.follows(b) && !b.follows(a)
        };
        if let Some(other) = open.iter().position(races) {
            return Some([open.swap_remove(other), next]);
        }
        open.push(next);
    }
    None
}

impl Checker {
    /// Checks the WQEs that the active task of `queue` releases, which are in the order of the ring.
    pub(super) fn check_wqes(&mut self, queue: QueueKey, all: &[Posted]) {
        let Some(mut pair) = first_race(all) else { return };
        pair.sort_by_key(|it| it.wqe.index);
        let doorbell = self.access(self.queues[queue], 0..0);
        let [first, second] = pair.map(|Use { wqe, range, writes }| {
            let verb = if writes { "writes" } else { "reads" };
            format!("WQE {} {verb} {}", wqe.index + 1, self.names.extent(&range))
        });
        let message = format!(
            "race: {doorbell} releases {} WQEs, of which {first}, and {second}; their flags let \
             them pass each other, so the two need a fence between them",
            all.len()
        );
        self.report(FindingKind::Race, &[&doorbell], message);
    }
}
