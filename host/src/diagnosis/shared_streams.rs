//! Finds deadlocks that pass through several communicators which share streams.
//!
//! A rank whose stream has not reached its operation waits for whichever operation of another
//! communicator is running on that stream, or on one whose event it waits for. So does a rank whose
//! program is blocked on such a stream. Only that rank's process knows which operation it is, and may
//! be the only one that belongs to both. So the search moves there, and takes its chain with it.

use std::collections::BTreeSet;

use super::evidence::Chain;
use super::graph::{End, Graph, Node};
use super::snapshot::{ChainedQueue, Queue, Snapshot};
use super::{Evidence, rank_list};
use crate::{CauseKind, Diagnosis, ThreadId};

fn contains(chain: &Chain, snapshot: &Snapshot, queue: &Queue) -> bool {
    chain.iter().any(|known| known.queue.thread == queue.thread && known.owner == snapshot.owner)
}

/// Continues `chain` at the operation that `rank` is running, and returns `Some` if it can never
/// end. `seen` is a recent snapshot of that rank.
pub fn follow_operation(
    evidence: &dyn Evidence,
    (rank, seen): (u32, &Snapshot),
    chain: Chain,
) -> Option<Chain> {
    let is_main = |queue: &Queue| ThreadId(queue.thread).slot() == 0;
    if contains(&chain, seen, seen.queues.iter().find(|queue| is_main(queue))?) {
        return Some(chain);
    }
    let graph = evidence.snapshots().ok()?;
    let is_same_operation = graph.0[rank as usize].started == seen.started;
    let main =
        graph.nodes_of(rank).find(|&node| is_same_operation && is_main(graph.queue(node)))?;
    follow(evidence, &graph, main, chain, &mut BTreeSet::new())
}

/// Follows the waits from `start`, and returns `Some` if none of them can ever end. `free` collects
/// the ranks whose streams are known not to be stuck, so that each is asked only once.
fn follow(
    evidence: &dyn Evidence,
    graph: &Graph,
    start: Node,
    mut chain: Chain,
    free: &mut BTreeSet<u32>,
) -> Option<Chain> {
    let reach = graph.reachable([start]);
    let may_be_stuck = |end: &End| match *end {
        End::Behind(rank) | End::Idle(rank) => {
            graph.0[rank as usize].is_held_up() && !free.contains(&rank)
        }
        _ => false,
    };
    if !reach.ends.iter().all(may_be_stuck) {
        return None;
    }
    for node in reach.nodes {
        let (snapshot, queue) = (&graph.0[node.0 as usize], graph.queue(node));
        if !contains(&chain, snapshot, queue) {
            chain.push(ChainedQueue { owner: snapshot.owner.clone(), queue: queue.clone() });
        }
    }
    reach.ends.iter().map(End::rank).try_fold(chain, |chain, rank| {
        let longer = evidence.follow_stream(rank, graph.0[rank as usize].started + 1, chain);
        free.extend(longer.is_none().then_some(rank));
        longer
    })
}

/// Looks for such a deadlock that a queue of this communicator waits in. With its diagnosis it
/// returns the ids of the entries at the heads of its queues.
pub fn find_cycle(evidence: &dyn Evidence, graph: Graph) -> Option<(Diagnosis, Vec<u32>)> {
    if !graph.0.iter().any(Snapshot::is_held_up) {
        return None;
    }
    let mut free = BTreeSet::new();
    let chain =
        graph.nodes().find_map(|start| follow(evidence, &graph, start, Chain::new(), &mut free))?;

    let (mut waits, mut heads, mut ranks) = (Vec::new(), Vec::new(), BTreeSet::new());
    for ChainedQueue { owner, queue: Queue { mut wait, head_id, .. } } in chain {
        if graph.0.get(wait.rank as usize).is_some_and(|own| own.owner == owner) {
            ranks.extend(wait.peer.into_iter().chain([wait.rank]));
        } else {
            wait.thread += " in another communicator";
        }
        waits.push(wait);
        heads.push(head_id);
    }
    let has_not_called = |&rank: &u32| {
        let theirs = &graph.0[rank as usize];
        theirs.is_held_up() && !theirs.behind
    };
    let message = match Vec::from_iter(ranks.iter().copied().filter(has_not_called)) {
        absent if absent.is_empty() => format!(
            "deadlock: the operation of {} is held up on a stream by one of another communicator, which can never finish",
            rank_list(&Vec::from_iter(ranks.iter().copied()))
        ),
        absent => format!(
            "deadlock: {} did not call the matching operation, and waited instead for one of another communicator, which can never finish",
            rank_list(&absent)
        ),
    };
    Some((Diagnosis::plain(CauseKind::Deadlock, ranks, message).with_waits(waits), heads))
}
