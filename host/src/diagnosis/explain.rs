//! Reduces the snapshots of all ranks to one cause.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::graph::{End, Graph, Reachable};
use super::shared_streams::find_cycle;
use super::snapshot::{Awaits, Snapshot};
use super::user_kernels::explain_user_kernels;
use super::{Evidence, rank_list};
use crate::{Cause, CauseKind, Diagnosis, Wait};

/// Explains why the kernel of rank `own` has reported a fault. Ranks are examined from `own` on.
pub fn explain_failure(evidence: &dyn Evidence, graph: &Graph, own: u32) -> Diagnosis {
    let ranks = (own..graph.0.len() as u32).chain(0..own);
    let faulted =
        ranks.clone().find_map(|rank| Some((rank, graph.0[rank as usize].fault.clone()?)));
    if let Some((rank, fault)) = faulted {
        let cause = explain_fault(evidence, graph, rank, fault);
        return Diagnosis::new(cause, graph.waits_on_rank(rank));
    }
    let expired = |&node: &_| graph.queue(node).wait.timed_out_after.is_some();
    let reach = graph.reachable(ranks.flat_map(|rank| graph.nodes_of(rank)).filter(expired));
    if reach.nodes.is_empty() {
        let message = format!("a wait of rank {own} ran out just before it would have ended");
        return Diagnosis::plain(CauseKind::Timeout, [own], message);
    }
    explain_waits(evidence, graph, &reach)
}

/// Looks for waits that seem unable to end. With their diagnosis it returns the ids of the entries
/// at the heads of their queues, which a second reading must find unchanged.
pub fn find_stuck_waits(evidence: &dyn Evidence, graph: Graph) -> Option<(Diagnosis, Vec<u32>)> {
    let left = evidence.left();
    let is_final = |end: &End| matches!(*end, End::Idle(rank) if left[rank as usize]);
    let is_stuck = |reach: &Reachable| reach.ends.iter().all(is_final);
    let found = graph.nodes().map(|node| graph.reachable([node])).find(is_stuck);
    let Some(reach) = found else { return find_cycle(evidence, graph) };
    let heads = reach.nodes.iter().map(|&node| graph.queue(node).head_id).collect();
    Some((explain_waits(evidence, &graph, &reach), heads))
}

/// Describes the waits of a rank that has not failed. `absence` names the ranks that have not called
/// its collective.
pub fn describe_progress(snapshot: &Snapshot, absence: Option<Diagnosis>) -> Option<String> {
    let queues = snapshot.queues.iter().filter(|queue| queue.awaits != Awaits::Nothing);
    let waits = Vec::from_iter(queues.map(|queue| queue.wait.clone()));
    let (wait, awaited) = match &absence {
        // An absence from a later operation is not what holds this one up.
        Some(Diagnosis { cause, waits: calls, .. })
            if waits.is_empty() || calls[0].sequence <= snapshot.started =>
        {
            let has = if cause.ranks.len() == 1 { "has" } else { "have" };
            (&calls[0], format!("{}, which {has} not called it", rank_list(&cause.ranks)))
        }
        _ => {
            let wait = waits.iter().find(|wait| wait.peer.is_some()).or(waits.first())?;
            (wait, wait.awaits.clone())
        }
    };
    let Wait { rank, operation, sequence, .. } = wait;
    let message = format!("operation {sequence} ({operation}) of rank {rank} waits for {awaited}");
    Some(Diagnosis::plain(CauseKind::Timeout, [*rank], message).with_waits(waits).to_string())
}

/// Tests the link between each of these pairs of ranks, and reports the first that is down.
pub fn broken_link(
    evidence: &dyn Evidence,
    links: impl Iterator<Item = (u32, u32)>,
) -> Option<Diagnosis> {
    let links = BTreeSet::from_iter(links.map(|(a, b)| (a.min(b), a.max(b))));
    let (a, b) = links.into_iter().find(|&(a, b)| evidence.link_is_down(a, b))?;
    let message = format!(
        "the link between ranks {a} and {b} is down: both devices answer, but a copy between them fails"
    );
    Some(Diagnosis::plain(CauseKind::Link, [a, b], message))
}

/// Puts a broken link before the fault of a task, if the task's rank has one.
fn explain_fault(evidence: &dyn Evidence, graph: &Graph, rank: u32, fault: Cause) -> Cause {
    let links = graph.0[rank as usize].peers.iter().map(|&peer| (rank, peer));
    match broken_link(evidence, links.filter(|_| fault.kind == CauseKind::Task)) {
        Some(Diagnosis { mut cause, .. }) => {
            cause.message += &format!("; {}", fault.message);
            cause
        }
        None => fault,
    }
}

/// Explains some stuck waits, and lists them with the other waits that they hold up.
fn explain_waits(evidence: &dyn Evidence, graph: &Graph, reach: &Reachable) -> Diagnosis {
    let waits = graph.listed_waits(&reach.nodes);
    // A record that a link has lost looks like a cycle, or like a peer that never came.
    let links = waits.iter().filter_map(|wait| Some((wait.rank, wait.peer?)));
    let nobody_works = reach.ends.iter().all(|end| matches!(end, End::Idle(_)));
    let cause = broken_link(evidence, links)
        .or_else(|| explain_user_kernels(graph, &reach.nodes).filter(|_| nobody_works))
        .unwrap_or_else(|| explain_ends(evidence, graph, reach));
    let held_up = graph.held_up_by(
        |node| reach.nodes.contains(&node),
        |end| reach.ends.contains(end) && !matches!(end, End::Running(_)),
    );
    cause.with_waits([waits, held_up].concat())
}

/// Names the likeliest cause among the ends of the chains. With no end, the waits form a cycle.
fn explain_ends(evidence: &dyn Evidence, graph: &Graph, reach: &Reachable) -> Diagnosis {
    use CauseKind::{Absent, Deadlock, NoCommit, Timeout};
    let Some(&first) = reach.ends.first() else {
        let cycle = graph.listed_waits(&graph.cycle(reach.nodes[0]));
        let cycle = cycle.iter();
        let names = cycle.clone().chain(cycle.clone().take(1));
        let names =
            names.map(|wait| format!("rank {} {} ({})", wait.rank, wait.thread, wait.operation));
        let message = format!("deadlock: {}", Vec::from_iter(names).join(" -> "));
        return Diagnosis::plain(Deadlock, cycle.map(|wait| wait.rank), message);
    };
    let alike = reach.ends.iter().filter(|end| discriminant(*end) == discriminant(&first));
    let mut ranks = BTreeSet::from_iter(alike.map(End::rank));
    if let End::Idle(idle) = first {
        ranks.extend(other_absent_ranks(evidence, graph, reach.nodes[0].0, idle));
    }
    let (ranks, left) = (Vec::from_iter(ranks), evidence.left());
    let (who, awaits) = (rank_list(&ranks), |node| &graph.queue(node).wait.awaits);
    let is_one = ranks.len() == 1;
    let (kind, message) = match first {
        End::NoCommit(node) if graph.queue(node).awaits == Awaits::UnseenCommit => {
            let why = "so the commit came late or the queue read a stale cache line";
            let needs = awaits(node);
            (
                Timeout,
                format!(
                    "{who} waited for {needs}: memory holds a newer value than the queue saw, {why}"
                ),
            )
        }
        End::NoCommit(node @ (rank, _)) => {
            let (needs, side) = (awaits(node), if is_one { "side" } else { "sides" });
            (
                NoCommit,
                format!("the compute {side} of {who} did not commit: rank {rank} needs {needs}"),
            )
        }
        End::Idle(_) if ranks.iter().all(|&rank| left[rank as usize]) => (
            Absent,
            format!("{who} closed the communicator without calling the matching operation"),
        ),
        End::Idle(_) => (Absent, format!("{who} did not call the matching operation")),
        End::Late(_) => {
            let limit = "HCCL_EXEC_TIMEOUT or the communicator's own timeout sets the limit";
            (Absent, format!("{who} called the matching operation too late; {limit}"))
        }
        End::Behind(_) => {
            let [stream, is, has] =
                if is_one { ["stream", "is", "has"] } else { ["streams", "are", "have"] };
            let why = format!("{is} held up by earlier work, and {has} not reached the operation");
            (Absent, format!("the {stream} of {who} {why}"))
        }
        End::Running(_) => {
            let [was, it] = if is_one { ["was", "it"] } else { ["were", "them"] };
            (Timeout, format!("{who} {was} still at work when the wait for {it} ran out"))
        }
        End::Unrecorded(node) if is_one => (Timeout, format!("{who} waits for {}", awaits(node))),
        End::Unrecorded(node @ (rank, _)) => {
            let example = format!("rank {rank} needs {}", awaits(node));
            (Timeout, format!("{who} wait for records that never come: {example}"))
        }
    };
    Diagnosis::plain(kind, ranks, message)
}

/// A queue waits for one rank at a time. If `waiter` waits for `idle` to call a collective, this
/// returns all the ranks that are absent from it in the same way.
fn other_absent_ranks(evidence: &dyn Evidence, graph: &Graph, waiter: u32, idle: u32) -> Vec<u32> {
    let (missing, left) =
        (evidence.absence(waiter).map(|found| found.cause.ranks), evidence.left());
    let mut missing = missing.filter(|missing| missing.contains(&idle)).unwrap_or_default();
    let alike = |rank: usize| graph.0[rank].queues.is_empty() && left[rank] == left[idle as usize];
    missing.retain(|&rank| alike(rank as usize));
    missing
}
