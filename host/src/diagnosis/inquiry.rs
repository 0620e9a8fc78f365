//! From all ranks' snapshots to one cause.

use std::collections::BTreeSet;
use std::time::Duration;

use super::crossing::crossing;
use super::graph::{End, Graph, Reach};
use super::links::{broken_host_link, broken_link};
use super::snapshot::Snapshot;
use super::{Cause, CauseKind, Diagnosis, rank_list};
use crate::rank::Rank;
use crate::runtime::{RuntimeError, code};
use crate::state::{Event, Receipt};
use crate::world::World;

/// A wait is first examined after this long, then at growing intervals up to the other limit.
const FIRST_INQUIRY: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);
/// Between the two snapshots that prove that nothing moves.
const SETTLING_TIME: Duration = Duration::from_millis(10);

/// Fails the communicator, now that `rank`'s kernel has reported a fault.
pub fn explain_failure(rank: &Rank) {
    inquire(&rank.world, |graph| {
        let (world, own) = (&*rank.world, rank.number());
        let everywhere = || (0..world.size()).map(|offset| (own + offset) % world.size());
        let direct =
            everywhere().find_map(|rank| Some((rank, graph.0[rank as usize].fault.clone()?)));
        if let Some((culprit, fault)) = direct {
            return Some(Diagnosis::new(
                explain_fault(world, &graph, culprit, fault),
                graph.waits_on_rank(culprit),
            ));
        }
        let expired = everywhere()
            .flat_map(|rank| graph.nodes_of(rank))
            .filter(|&node| graph.queue(node).wait.timed_out_after.is_some());
        let reach = graph.reach(expired);
        if reach.nodes.is_empty() {
            return Some(Diagnosis::plain(
                CauseKind::Timeout,
                [own],
                format!("a wait of rank {own} ran out just before it would have ended"),
            ));
        }
        Some(explain_waits(world, &graph, &reach))
    });
}

/// `rank` gives up, which is the cause of whatever the others are left waiting for.
pub fn explain_crash(rank: &Rank, reason: &dyn std::fmt::Display) -> Diagnosis {
    let (world, own) = (&*rank.world, rank.number());
    let graph = world.ensure_healthy().ok().and_then(|()| snapshots(world).ok());
    let waits = graph.map(|graph| graph.waits_on_rank(own)).unwrap_or_default();
    Diagnosis::plain(CauseKind::Crash, [own], format!("rank {own} failed: {reason}"))
        .with_waits(waits)
}

/// Tasks that the host queued itself leave no trace in the kernel's rings.
pub fn explain_host_task(rank: &Rank, error: &RuntimeError) -> Option<Diagnosis> {
    let world = &*rank.world;
    // Other processes' posts may still be on their way.
    let _ = world.announce(rank.number(), Event::Flush);
    let absence = || world.state.with(|state| state.ledger.absence(rank.number(), world.size()));
    let about_a_peer = matches!(error.code, code::WAIT_TIMED_OUT | code::LINK_FAULT)
        && world.ensure_healthy().is_ok();
    about_a_peer.then(|| broken_host_link(world).or_else(absence)).flatten()
}

/// A collective that some rank is in, and that a rank which has left never called.
fn deserted(world: &World) -> Option<Diagnosis> {
    world.state.with(|state| {
        let mut absences = (0..world.size())
            .filter(|_| state.left.contains(&true))
            .filter_map(|rank| state.ledger.absence(rank, world.size()));
        absences.find(|absence| absence.cause.ranks.iter().all(|&rank| state.left[rank as usize]))
    })
}

/// Fails the communicator if some wait can never end, without waiting for its timeout.
pub fn look_for_hang(rank: &Rank, waited: Duration) {
    let world = &*rank.world;
    let now = rank.device().now();
    if waited < FIRST_INQUIRY || !world.state.with(|state| state.inquiry_is_due(now)) {
        return;
    }
    let request = Event::Inquire(waited.min(LONGEST_INTERVAL));
    if !matches!(world.announce(rank.number(), request), Ok(Receipt::Inquire)) {
        return;
    }
    // The rank that found it is waiting to see who is the odd one.
    if world.state.with(|state| state.ledger.dispute().is_some()) {
        return;
    }
    inquire(world, |graph| {
        let Some((_, heads)) = hopeless(world, graph) else {
            return deserted(world).or_else(|| broken_host_link(world));
        };
        // The ranks are read one after the other, so one reading can show waits that never overlapped.
        rank.device().sleep(SETTLING_TIME);
        let graph = snapshots(world)
            .ok()
            .filter(|graph| graph.0.iter().all(|snapshot| snapshot.fault.is_none()))?;
        hopeless(world, graph).filter(|(_, again)| *again == heads).map(|(diagnosis, _)| diagnosis)
    });
}

/// The diagnosis of some waits that seem unable to end, and the ids of the entries at their heads.
fn hopeless(world: &World, graph: Graph) -> Option<(Diagnosis, Vec<u32>)> {
    let left = world.state.with(|state| state.left.clone());
    let for_good = |reach: &Reach| {
        reach.ends.iter().all(|end| matches!(*end, End::Idle(rank) if left[rank as usize]))
    };
    let found = (0..world.size())
        .flat_map(|rank| graph.nodes_of(rank))
        .find_map(|node| Some(graph.reach([node])).filter(for_good));
    let Some(reach) = found else { return crossing(world, graph) };
    let heads = reach.nodes.iter().map(|&node| graph.queue(node).head_id).collect();
    Some((explain_waits(world, &graph, &reach), heads))
}

fn inquire(world: &World, judge: impl FnOnce(Graph) -> Option<Diagnosis>) {
    let _one_at_a_time = world.inquiry.lock();
    if world.ensure_healthy().is_err() {
        return;
    }
    let dispute = world.state.with(|state| state.ledger.dispute());
    if let Some(diagnosis) =
        dispute.or_else(|| snapshots(world).map_or_else(|silent| Some(*silent), judge))
    {
        world.fail(diagnosis);
    }
}

pub(super) fn snapshots(world: &World) -> std::result::Result<Graph, Box<Diagnosis>> {
    let take = |number| {
        Snapshot::of(world, number).map_err(|error| {
            let message = format!("rank {number} does not answer: {error}");
            Box::new(Diagnosis::plain(CauseKind::Crash, [number], message))
        })
    };
    (0..world.size()).map(take).collect::<std::result::Result<_, _>>().map(Graph)
}

/// A task may have failed because a link is down.
fn explain_fault(world: &World, graph: &Graph, rank: u32, fault: Cause) -> Cause {
    let links = graph.0[rank as usize].peers.iter().map(|&peer| (rank, peer));
    match broken_link(world, links.filter(|_| fault.kind == CauseKind::Task)) {
        Some(Diagnosis { mut cause, .. }) => {
            cause.message += &format!("; {}", fault.message);
            cause
        }
        None => fault,
    }
}

fn explain_waits(world: &World, graph: &Graph, reach: &Reach) -> Diagnosis {
    let waits = Vec::from_iter(reach.nodes.iter().map(|&node| graph.queue(node).wait.clone()));
    // A record that a link has lost looks like a cycle, or like a peer that never came.
    let links = waits.iter().filter_map(|wait| Some((wait.rank, wait.peer?)));
    let cause = broken_link(world, links).unwrap_or_else(|| explain_ends(world, graph, reach));
    let held_up = graph.held_up_by(
        |node| reach.nodes.contains(&node),
        |end| reach.ends.contains(end) && !matches!(end, End::Running(_)),
    );
    cause.with_waits([waits, held_up].concat())
}

fn explain_ends(world: &World, graph: &Graph, reach: &Reach) -> Diagnosis {
    let Some(&first) = reach.ends.first() else {
        let cycle = Vec::from_iter(
            graph.cycle(reach.nodes[0]).into_iter().map(|node| &graph.queue(node).wait),
        );
        let names = Vec::from_iter(
            cycle
                .iter()
                .chain(cycle.first())
                .map(|wait| format!("rank {} {} ({})", wait.rank, wait.thread, wait.operation)),
        );
        return Diagnosis::plain(
            CauseKind::Deadlock,
            cycle.iter().map(|wait| wait.rank),
            format!("deadlock: {}", names.join(" -> ")),
        );
    };
    let alike = reach
        .ends
        .iter()
        .filter(|end| std::mem::discriminant(*end) == std::mem::discriminant(&first));
    let mut ranks = BTreeSet::from_iter(alike.map(End::rank));
    if let End::Idle(idle) = first {
        ranks.extend(fellow_absentees(world, graph, reach.nodes[0].0, idle));
    }
    let ranks = Vec::from_iter(ranks);
    let who = rank_list(&ranks);
    let (kind, message) = match first {
        End::NoCommit(node) => {
            let awaits = &graph.queue(node).wait.awaits;
            (
                CauseKind::NoCommit,
                format!("the compute side of {who} did not commit: rank {} needs {awaits}", node.0),
            )
        }
        End::Idle(_)
            if world.state.with(|state| ranks.iter().all(|&rank| state.left[rank as usize])) =>
        {
            (
                CauseKind::Absent,
                format!("{who} closed the communicator without calling the matching operation"),
            )
        }
        End::Idle(_) => (CauseKind::Absent, format!("{who} did not call the matching operation")),
        End::Late(_) => {
            (CauseKind::Absent, format!("{who} called the matching operation too late"))
        }
        End::Behind(_) => (
            CauseKind::Absent,
            format!(
                "the stream of {who} is held up by earlier work, and has not reached the operation"
            ),
        ),
        End::Running(_) => {
            (CauseKind::Timeout, format!("{who} was still at work when the wait for it ran out"))
        }
        End::Unrecorded(node) => {
            (CauseKind::Timeout, format!("{who} waits for {}", graph.queue(node).wait.awaits))
        }
    };
    Diagnosis::plain(kind, ranks, message)
}

/// A queue waits for one rank at a time. If that is `idle`, who has not called a collective, this
/// gives the others who are away in the same way.
fn fellow_absentees(world: &World, graph: &Graph, waiter: u32, idle: u32) -> Vec<u32> {
    world.state.with(|state| {
        let missing = state.ledger.absence(waiter, world.size()).map(|absence| absence.cause.ranks);
        let mut missing = missing.filter(|missing| missing.contains(&idle)).unwrap_or_default();
        missing.retain(|&rank| {
            graph.0[rank as usize].queues.is_empty()
                && state.left[rank as usize] == state.left[idle as usize]
        });
        missing
    })
}
