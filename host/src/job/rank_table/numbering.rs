//! The rules on rank ids and their order.

use std::collections::HashSet;

use super::node::{Node, Unique};
use super::{MAX_RANKS, Place};

/// Collects the ranks of a table, whose ids must be exactly `0..n`.
pub struct Numbering<'a> {
    taken: Unique<u32>,
    ranks: Vec<Rank<'a>>,
    /// How many entries there are, readable or not.
    entries: usize,
    /// Some entries could not even be counted, so no id can be called too high.
    pub incomplete: bool,
}

pub struct Rank<'a> {
    id: u32,
    /// Its `rank_id`.
    pub node: Node<'a>,
    pub server: Option<u32>,
    device_id: Option<u32>,
}

impl Rank<'_> {
    pub fn place(&self) -> Option<Place> {
        Some(Place { server: self.server?, device_id: self.device_id? })
    }
}

impl<'a> Numbering<'a> {
    pub fn new() -> Self {
        Self { taken: Unique::new(), ranks: Vec::new(), entries: 0, incomplete: false }
    }

    /// Checks the stated length of a list, and returns the list's entries.
    pub fn counted(
        &mut self,
        count: Option<Node>,
        list: Option<Node<'a>>,
    ) -> Option<Vec<Node<'a>>> {
        let stated = count.as_ref().and_then(|count| count.number(1..=MAX_RANKS as u32));
        let list = list?;
        let entries = list.list(1..=MAX_RANKS)?;
        if let Some((count, stated)) = count.zip(stated)
            && stated as usize != entries.len()
        {
            count.fault(format!("is {stated}, but {} has {}", list.path(), entries.len()));
            self.incomplete |= stated as usize > entries.len();
        }
        Some(entries)
    }

    /// Counts an entry, and returns it if it is an object.
    pub fn entry(&mut self, entry: &Node<'a>) -> Option<Node<'a>> {
        self.entries += 1;
        entry.object()
    }

    pub fn add(&mut self, entry: &Node<'a>, server: Option<u32>, device_id: Option<u32>) {
        if let Some(node) = entry.required("rank_id")
            && let Some(id) = node.number(0..=MAX_RANKS as u32 - 1)
            && self.taken.claim(id, &node)
        {
            self.ranks.push(Rank { id, node, server, device_id });
        }
    }

    /// The ranks in order, if their ids are right.
    pub fn finish(mut self) -> Option<Vec<Rank<'a>>> {
        if self.incomplete {
            return None;
        }
        self.ranks.sort_unstable_by_key(|rank| rank.id);
        let count = self.entries;
        let (fitting, too_high) =
            self.ranks.split_at(self.ranks.partition_point(|rank| (rank.id as usize) < count));
        let used: HashSet<_> = fitting.iter().map(|rank| rank.id as usize).collect();
        for (rank, unused) in too_high.iter().zip((0..count).filter(|id| !used.contains(id))) {
            rank.node.fault(format!(
                "is {}, but the ids must be 0 to {}; no entry has {unused}",
                rank.id,
                count - 1
            ));
        }
        (fitting.len() == count).then_some(self.ranks)
    }
}

/// The positions at which a group resumes after another: one for each pair of groups that mix.
pub fn resumptions(groups: &[u32]) -> Vec<usize> {
    let (mut left, mut reported) = (HashSet::new(), HashSet::new());
    let mut positions = Vec::new();
    for (index, pair) in groups.windows(2).enumerate().filter(|(_, pair)| pair[0] != pair[1]) {
        left.insert(pair[0]);
        if left.contains(&pair[1]) && reported.insert(pair[1]) {
            reported.insert(pair[0]);
            positions.push(index + 1);
        }
    }
    positions
}
