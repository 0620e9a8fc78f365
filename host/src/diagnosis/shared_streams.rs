//! Finds deadlocks that pass through several communicators which share streams.
//!
//! A rank whose stream has not reached its operation waits for whichever operation of another
//! communicator is running on that stream.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::graph::{End, Graph, Node};
use super::{Evidence, rank_list};
use crate::{CauseKind, Diagnosis, ThreadId};

/// One reading of the communicators that a chain of waits passes through.
#[derive(Default)]
struct Search {
    /// Each communicator's graph, by its [`key`].
    graphs: BTreeMap<usize, Arc<Graph>>,
    /// The queues in the order of the chain, each with its communicator's [`key`].
    visited: Vec<(usize, Node)>,
}

/// Identifies a communicator by its address.
fn key(evidence: &dyn Evidence) -> usize {
    std::ptr::from_ref(evidence).addr()
}

impl Search {
    fn graph(&mut self, evidence: &dyn Evidence) -> Option<Arc<Graph>> {
        match self.graphs.entry(key(evidence)) {
            Entry::Occupied(known) => Some(known.get().clone()),
            Entry::Vacant(new) => Some(new.insert(Arc::new(evidence.snapshots().ok()?)).clone()),
        }
    }

    /// Follows the waits from `start`, and returns `Some` if none of them can ever end.
    fn follow(&mut self, evidence: &dyn Evidence, start: Node) -> Option<()> {
        if self.visited.contains(&(key(evidence), start)) {
            return Some(());
        }
        let graph = self.graph(evidence)?;
        let reach = graph.reachable([start]);
        self.visited.extend(reach.nodes.iter().map(|&node| (key(evidence), node)));
        reach.ends.iter().try_for_each(|end| {
            let End::Behind(rank) = *end else { return None };
            let next = graph.0[rank as usize].started + 1;
            let (stream, sharers) = evidence.stream_sharers(rank, next)?;
            let (ahead, main) = sharers.into_iter().find_map(|(other, rank)| {
                let graph = self.graph(&*other)?;
                let is_main = |&node: &Node| ThreadId(graph.queue(node).thread).slot() == 0;
                let main = graph.nodes_of(rank).find(is_main)?;
                (graph.0[rank as usize].stream == Some(stream)).then_some((other, main))
            })?;
            self.follow(&*ahead, main)
        })
    }
}

/// Looks for such a deadlock that a queue of this communicator waits in. With its diagnosis it
/// returns the ids of the entries at the heads of its queues.
pub fn find_cycle(evidence: &dyn Evidence, graph: Graph) -> Option<(Diagnosis, Vec<u32>)> {
    if !graph.0.iter().any(|snapshot| snapshot.behind && snapshot.queues.is_empty()) {
        return None;
    }
    let starts = Vec::from_iter(graph.nodes());
    let mut search = Search::default();
    search.graphs.insert(key(evidence), Arc::new(graph));
    starts.into_iter().find(|&start| {
        search.visited.clear();
        search.follow(evidence, start).is_some()
            && search.visited.iter().any(|(owner, _)| *owner != key(evidence))
    })?;

    let (mut waits, mut heads, mut ranks) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (owner, node) in &search.visited {
        let queue = search.graphs[owner].queue(*node);
        let mut wait = queue.wait.clone();
        if *owner == key(evidence) {
            ranks.extend(wait.peer.into_iter().chain([wait.rank]));
        } else {
            wait.thread += " in another communicator";
        }
        waits.push(wait);
        heads.push(queue.head_id);
    }
    let who = rank_list(&Vec::from_iter(ranks.iter().copied()));
    let message = format!(
        "deadlock: the operation of {who} is held up on a stream by one of another communicator, which can never finish"
    );
    Some((Diagnosis::plain(CauseKind::Deadlock, ranks, message).with_waits(waits), heads))
}
