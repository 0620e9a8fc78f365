//! The wait-for graph of a communicator's queues.

use std::collections::BTreeSet;

use aicpu_shared::control::OPERATOR_THREADS;

use super::snapshot::{Awaits, Queue, Snapshot};
use crate::{ThreadId, Timeout, Wait};

/// A rank, and the index of one of its busy queues.
pub type Node = (u32, usize);

/// Why a chain of waits leads no further. The likeliest causes sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    /// The queue waits for an MC2 commit.
    NoCommit(Node),
    /// The rank has nothing queued.
    Idle(u32),
    /// The rank called only after the wait for it had run out.
    Late(u32),
    /// The rank's stream has not reached its operation.
    Behind(u32),
    /// The rank is still working.
    Running(u32),
    /// The queue waits for a notify that no queued task records.
    Unrecorded(Node),
}

impl End {
    pub fn rank(&self) -> u32 {
        match *self {
            Self::NoCommit((rank, _)) | Self::Unrecorded((rank, _)) => rank,
            Self::Idle(rank) | Self::Late(rank) | Self::Behind(rank) | Self::Running(rank) => rank,
        }
    }
}

/// Every rank's snapshot, read as a graph whose nodes are the busy queues.
pub struct Graph(pub Vec<Snapshot>);

/// Everything that some queues wait for, directly or not.
#[derive(Default)]
pub struct Reachable {
    /// The queues, in the order in which the chains visit them.
    pub nodes: Vec<Node>,
    pub ends: BTreeSet<End>,
}

impl Graph {
    pub fn queue(&self, (rank, index): Node) -> &Queue {
        &self.0[rank as usize].queues[index]
    }

    /// The waits of `nodes` that a diagnosis lists. A built-in operator has dozens of threads that
    /// only wait for each other, which would bury those that wait for a peer.
    pub fn listed_waits(&self, nodes: &[Node]) -> Vec<Wait> {
        let is_internal = |node: Node| {
            let Queue { thread, awaits, .. } = *self.queue(node);
            let is_operators = |thread| ThreadId(thread).slot() < OPERATOR_THREADS;
            matches!(awaits, Awaits::Thread(other) if is_operators(thread) && is_operators(other))
                && !self.0[node.0 as usize].is_user_kernel
        };
        let listed = nodes.iter().filter(|&&node| !is_internal(node));
        listed.map(|&node| self.queue(node).wait.clone()).collect()
    }

    /// Every busy queue, in rank order.
    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        (0..self.0.len() as u32).flat_map(|rank| self.nodes_of(rank))
    }

    pub fn nodes_of(&self, rank: u32) -> impl Iterator<Item = Node> + use<> {
        (0..self.0[rank as usize].queues.len()).map(move |index| (rank, index))
    }

    /// Returns the queues of which one must advance before `node` can, and the end of the chain, if
    /// `node` is at one.
    fn next(&self, node: Node) -> (Vec<Node>, Option<End>) {
        let (rank, queue) = (node.0, self.queue(node));
        let others = self.nodes_of(rank).filter(|&other| other != node);
        match queue.awaits {
            Awaits::Nothing => (Vec::new(), Some(End::Running(rank))),
            Awaits::Commit | Awaits::UnseenCommit => (Vec::new(), Some(End::NoCommit(node))),
            Awaits::Thread(thread) => {
                let recorder = Vec::from_iter(others.filter(|&o| self.queue(o).thread == thread));
                let end = recorder.is_empty().then_some(End::Running(rank));
                (recorder, end)
            }
            Awaits::Call(peer) => {
                let on_host = |&node: &Node| matches!(self.queue(node).awaits, Awaits::Call(_));
                let blocked = self.nodes_of(peer).find(on_host);
                (Vec::from_iter(blocked), blocked.is_none().then_some(End::Idle(peer)))
            }
            Awaits::Unseen => (others.collect(), Some(End::Unrecorded(node))),
            Awaits::Peer(peer) => match &self.0[peer as usize] {
                theirs if self.came_late(node, theirs) => (Vec::new(), Some(End::Late(peer))),
                theirs if theirs.issuing => (Vec::new(), Some(End::Running(peer))),
                theirs if !theirs.queues.is_empty() => (self.nodes_of(peer).collect(), None),
                theirs if theirs.behind => (Vec::new(), Some(End::Behind(peer))),
                _ => (Vec::new(), Some(End::Idle(peer))),
            },
        }
    }

    /// Whether `peer` called only after the wait of `node` had timed out. Until a poll notices the
    /// timeout, such a peer waits for the stopped queue, which would look like a cycle.
    fn came_late(&self, node: Node, peer: &Snapshot) -> bool {
        let seconds = self.queue(node).wait.timed_out_after;
        let limit = seconds.and_then(|seconds| Timeout::from_wire(seconds).duration());
        match (limit, self.0[node.0 as usize].called_at, peer.called_at) {
            (Some(limit), Some(own), Some(theirs)) => {
                theirs.saturating_sub(own) >= limit.as_nanos() as i64
            }
            _ => false,
        }
    }

    /// Follows the waits from `starts`, depth first.
    pub fn reachable(&self, starts: impl IntoIterator<Item = Node>) -> Reachable {
        let (mut reach, mut seen) = (Reachable::default(), BTreeSet::new());
        let mut stack = Vec::from_iter(starts);
        stack.reverse();
        while let Some(node) = stack.pop() {
            if seen.insert(node) {
                let (next, end) = self.next(node);
                reach.nodes.push(node);
                reach.ends.extend(end);
                stack.extend(next.into_iter().rev());
            }
        }
        reach
    }

    /// The waits that lead to a queue for which `thread` holds, or to an end for which `end` holds.
    /// The nearest come first, and the queues for which `thread` holds are left out.
    pub fn held_up_by(
        &self,
        thread: impl Fn(Node) -> bool,
        end: impl Fn(&End) -> bool,
    ) -> Vec<Wait> {
        let (mut stuck, mut others): (BTreeSet<Node>, BTreeSet<Node>) =
            self.nodes().partition(|&node| thread(node));
        let mut waits = Vec::new();
        loop {
            let leads_there = |&node: &Node| {
                let (next, last) = self.next(node);
                next.iter().any(|node| stuck.contains(node)) || last.as_ref().is_some_and(&end)
            };
            let found = Vec::from_iter(others.extract_if(.., leads_there));
            if found.is_empty() {
                return waits;
            }
            waits.extend(self.listed_waits(&found));
            stuck.extend(found);
        }
    }

    pub fn waits_on_rank(&self, rank: u32) -> Vec<Wait> {
        self.held_up_by(|node| node.0 == rank, |end| end.rank() == rank)
    }

    /// The cycle that the waits from `start` run into, if they have no end.
    pub fn cycle(&self, start: Node) -> Vec<Node> {
        let mut path = vec![start];
        while let Some(&next) = self.next(path[path.len() - 1]).0.first() {
            if let Some(first) = path.iter().position(|&node| node == next) {
                return path.split_off(first);
            }
            path.push(next);
        }
        path
    }
}
