//! Which server each rank of a communicator is on.

use std::collections::BTreeSet;

use crate::Result;
use crate::transport::{PeerInfo, unmappable};

/// Which ranks share a server. Layer 0 is the mesh inside a server, and layer 1 the switched
/// network between servers; [`Communicator::link`](crate::Communicator::link) says what joins two
/// ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The server of each rank.
    servers: Vec<u32>,
    layers: u32,
    /// The size of a team. Teams are the largest equal groups of consecutive ranks that each lie
    /// within one server, and whose ranks can all map each other.
    pub(crate) team: u32,
    /// The pairs of ranks that cannot have a channel, each with its lower rank first.
    unmappable: BTreeSet<(u32, u32)>,
}

impl Layout {
    pub(crate) fn new(members: &[PeerInfo]) -> Self {
        let mut machines = Vec::new();
        let mut number = |member: &PeerInfo| {
            machines.iter().position(|&known| known == member.machine).unwrap_or_else(|| {
                machines.push(member.machine);
                machines.len() - 1
            }) as u32
        };
        let servers = Vec::from_iter(members.iter().map(&mut number));
        let mut unmappable = BTreeSet::new();
        for (a, member) in (0..).zip(members).filter(|(_, member)| member.on_second_board) {
            let others = (0..).zip(members).filter(|(_, other)| !member.can_map(other));
            unmappable.extend(others.map(|(b, _)| (u32::min(a, b), u32::max(a, b))));
        }
        let fits = |&size: &usize| {
            let on_one_server = |team: &[u32]| team.iter().all(|&at| at == team[0]);
            servers.chunks(size).all(|team| team.len() == size && on_one_server(team))
                && unmappable.iter().all(|&(a, b)| a as usize / size != b as usize / size)
        };
        let team = (1..=servers.len()).rev().find(fits).unwrap_or(1) as u32;
        let layers = if machines.len() > 1 { 2 } else { 1 };
        Self { servers, layers, team, unmappable }
    }

    pub(crate) fn ranks(&self) -> u32 {
        self.servers.len() as u32
    }

    /// The pairs of ranks that cannot have a channel.
    pub(crate) fn unmappable(&self) -> impl ExactSizeIterator<Item = (u32, u32)> {
        self.unmappable.iter().copied()
    }

    /// Refuses `what`, which connects every rank to every other, unless that is possible. All ranks
    /// then refuse together, even one that can map all of its own peers.
    pub(crate) fn require_all_pairs(&self, what: &str) -> Result {
        self.unmappable().next().map_or(Ok(()), |pair| Err(unmappable(what, pair)))
    }

    /// The number of network layers: 2 if the ranks are on several servers, and otherwise 1.
    pub fn layers(&self) -> u32 {
        self.layers
    }

    /// The server of `rank`. Servers are counted from 0, in the order of their first ranks.
    pub fn server(&self, rank: u32) -> Option<u32> {
        self.servers.get(rank as usize).copied()
    }

    /// The sets of ranks that reach each other within `layer`: one for each server in layer 0, and
    /// one of all ranks above that.
    pub fn groups(&self, layer: u32) -> Vec<Vec<u32>> {
        let mut groups: Vec<Vec<u32>> = Vec::new();
        for (rank, &server) in (0..).zip(&self.servers) {
            let group = if layer == 0 { server as usize } else { 0 };
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push(rank);
        }
        groups
    }
}
