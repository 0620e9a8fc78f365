//! Cycles through several communicators that share streams.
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
    /// By the evidence's address.
    graphs: BTreeMap<usize, Arc<Graph>>,
    /// Each with its evidence's address, in the order of the chain.
    visited: Vec<(usize, Node)>,
}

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

    /// `Some` if all that `start` waits for is itself waiting, for good.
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

/// Such a cycle, if a thread of `evidence` waits in one, and the ids of the entries at its heads.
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
