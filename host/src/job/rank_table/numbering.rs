//! The rules that all versions have for rank ids and their order.

use std::collections::HashSet;

use super::node::{Node, Unique};

pub const MAX_RANKS: usize = 65536;
pub const MAX_DEVICE_ID: u32 = 64;

/// Where a rank runs.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Place {
    pub server: u32,
    pub device_id: u32,
}

/// Collects the ranks of a table, whose ids must be exactly `0..n`.
pub struct Numbering<'a> {
    taken: Unique<u32>,
    ranks: Vec<Rank<'a>>,
    /// How many entries there are, including those with faults.
    entries: usize,
    /// Whether some entries could not be checked. If so, no id is reported as too high.
    pub incomplete: bool,
}

pub struct Rank<'a> {
    id: u32,
    /// The rank's `rank_id` field.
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
    pub fn checked_list(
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
            && self.taken.insert(id, &node)
        {
            self.ranks.push(Rank { id, node, server, device_id });
        }
    }

    /// Checks that the ids have no gap, and returns the ranks in order.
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
            let (id, last) = (rank.id, count - 1);
            rank.node
                .fault(format!("is {id}, but the ids must be 0 to {last}; no entry has {unused}"));
        }
        (fitting.len() == count).then_some(self.ranks)
    }
}

/// Finds groups that are not contiguous. Returns the position at which such a group starts again,
/// once for each pair of groups that are interleaved.
pub fn interleavings(groups: &[u32]) -> Vec<usize> {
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
