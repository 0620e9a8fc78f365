//! Cycles through several communicators that share streams.
//!
//! A rank whose stream has not reached its operation waits for whichever operation of another
//! communicator is running on that stream.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::graph::{End, Graph, Node};
use super::inquiry::snapshots;
use super::{CauseKind, Diagnosis, rank_list};
use crate::rank::Rank;
use crate::world::World;

/// One reading of the communicators that a chain of waits passes through.
#[derive(Default)]
struct Search {
    /// By the world's address.
    graphs: BTreeMap<usize, Arc<Graph>>,
    /// Each with its world's address, in the order of the chain.
    visited: Vec<(usize, Node)>,
}

fn key(world: &World) -> usize {
    std::ptr::from_ref(world).addr()
}

impl Search {
    fn graph(&mut self, world: &World) -> Option<Arc<Graph>> {
        match self.graphs.entry(key(world)) {
            Entry::Occupied(known) => Some(known.get().clone()),
            Entry::Vacant(new) => Some(new.insert(Arc::new(snapshots(world).ok()?)).clone()),
        }
    }

    /// `Some` if all that `start` waits for is itself waiting, for good.
    fn follow(&mut self, world: &World, start: Node) -> Option<()> {
        if self.visited.contains(&(key(world), start)) {
            return Some(());
        }
        let graph = self.graph(world)?;
        let reach = graph.reach([start]);
        self.visited.extend(reach.nodes.iter().map(|&node| (key(world), node)));
        reach.ends.iter().try_for_each(|end| {
            let End::Behind(number) = *end else { return None };
            let (ahead, main) =
                self.ahead_of(&*world.rank(number)?, graph.0[number as usize].started)?;
            self.follow(&ahead.world, main)
        })
    }

    /// The rank, and its main thread, whose operation holds up the one after `started`.
    fn ahead_of(&mut self, rank: &Rank, started: u64) -> Option<(Arc<Rank>, Node)> {
        let stream = rank.history.lock().get(started + 1)?.stream;
        let sharers = rank.busy_streams().into_iter().flat_map(|stream| stream.ranks());
        sharers.filter(|other| !std::ptr::eq(&**other, rank)).find_map(|other| {
            let graph = self.graph(&other.world)?;
            let running = graph.0[other.number() as usize].stream?;
            let main = graph
                .nodes_of(other.number())
                .find(|&node| crate::ThreadId(graph.queue(node).thread).slot() == 0)?;
            (running == stream).then_some((other, main))
        })
    }
}

/// Such a cycle, if a thread of `world` waits in one, and the ids of the entries at its heads.
pub fn crossing(world: &World, graph: Graph) -> Option<(Diagnosis, Vec<u32>)> {
    if !graph.0.iter().any(|snapshot| snapshot.behind && snapshot.queues.is_empty()) {
        return None;
    }
    let mut starts =
        Vec::from_iter((0..world.size()).flat_map(|rank| graph.nodes_of(rank))).into_iter();
    let mut search = Search::default();
    search.graphs.insert(key(world), Arc::new(graph));
    starts.find_map(|start| {
        search.visited.clear();
        search
            .follow(world, start)
            .filter(|()| search.visited.iter().any(|(owner, _)| *owner != key(world)))
    })?;

    let (mut waits, mut heads, mut ranks) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (owner, node) in &search.visited {
        let queue = search.graphs[owner].queue(*node);
        let mut wait = queue.wait.clone();
        if *owner == key(world) {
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
