//! The diagnoses that need only the ranks' calls: a mismatch, or a call that was never made.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::call::PostedCall;
use crate::diagnosis::{odd_ranks, rank_list};
use crate::{CauseKind, Diagnosis, Timeout, Wait};

/// Names the first field on which the calls differ, and blames the ranks outside the majority. With
/// no majority it blames them all.
pub fn mismatch(calls: &BTreeMap<u32, PostedCall>) -> Diagnosis {
    let mut groups: BTreeMap<(usize, &str), BTreeMap<String, Vec<u32>>> = BTreeMap::new();
    for (&rank, posted) in calls {
        for (order, (field, value)) in posted.call.fields().into_iter().enumerate() {
            groups.entry((order, field)).or_default().entry(value).or_default().push(rank);
        }
    }
    let Some(((_, field), groups)) = groups.into_iter().find(|(_, groups)| groups.len() > 1) else {
        return uneven_counts(calls);
    };
    let largest = groups.values().min_by_key(|ranks| (Reverse(ranks.len()), ranks[0]));
    let PostedCall { call, sequence, .. } = &calls[&largest.expect("there are several groups")[0]];
    let (odd, claims) = odd_ranks(groups);
    let message = format!(
        "ranks disagree on the {field} of operation {sequence} ({}): {claims}",
        call.operation
    );
    with_field(field, Diagnosis::plain(CauseKind::Mismatch, odd, message))
}

/// Describes the conflict, if one of two ranks sends the other a count that it does not expect.
pub fn count_conflict(a: (&u32, &PostedCall), b: (&u32, &PostedCall)) -> Option<String> {
    [(a, b), (b, a)].into_iter().find_map(|((&from, sender), (&to, receiver))| {
        let (sent, expected) = (
            sender.counts.as_ref()?[0].get(to as usize)?,
            receiver.counts.as_ref()?[1].get(from as usize)?,
        );
        (sent != expected).then(|| {
            format!("rank {from} sends {sent} elements to rank {to}, which expects {expected}")
        })
    })
}

fn uneven_counts(calls: &BTreeMap<u32, PostedCall>) -> Diagnosis {
    let pairs = calls.iter().flat_map(|a| calls.iter().map(move |b| (a, b)));
    let mut conflicts = pairs.filter_map(|(a, b)| Some((count_conflict(a, b)?, [*a.0, *b.0], a.1)));
    let Some((conflict, ranks, posted)) = conflicts.next() else {
        let message = "ranks disagree on an operation, in no field that can be named".into();
        return Diagnosis::plain(CauseKind::Mismatch, calls.keys().copied(), message);
    };
    let message = format!(
        "ranks disagree on the count of operation {} ({}): {conflict}",
        posted.sequence, posted.call.operation
    );
    with_field("count", Diagnosis::plain(CauseKind::Mismatch, ranks, message))
}

fn with_field(field: &'static str, mut diagnosis: Diagnosis) -> Diagnosis {
    diagnosis.cause.field = Some(field.into());
    diagnosis
}

/// Describes `rank` waiting on the host for the `missing` ranks to make the call that it has made.
pub fn never_called(
    rank: u32,
    posted: &PostedCall,
    missing: Vec<u32>,
    timed_out: Option<Timeout>,
) -> Diagnosis {
    let mut wait =
        Wait::new(rank, "host".into(), posted.call.operation.to_string(), posted.sequence);
    wait.peer = missing.first().copied();
    wait.awaits = format!("the call of {}", rank_list(&missing));
    wait.timed_out_after = timed_out.map(Timeout::to_wire);
    let message = format!("{} did not call the matching operation", rank_list(&missing));
    Diagnosis::plain(CauseKind::Absent, missing, message).with_waits(vec![wait])
}
