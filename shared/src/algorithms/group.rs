//! The groups of ranks that exchange data, and the routes that lead through them.

use super::call::Call;

/// Evenly spaced ranks that include this one. Schedules name the members by index.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// The rank of member 0.
    pub first: u32,
    /// The distance between two members' ranks.
    pub stride: u32,
    /// The number of members, at least 1.
    pub size: u32,
    /// This rank's index.
    pub own: u32,
    /// So many consecutive members share a server. It divides the size.
    pub team_size: u32,
}

impl Group {
    /// The group of `size` ranks, `stride` apart, in which `rank` is.
    #[inline(always)]
    pub fn around(rank: u32, size: u32, stride: u32) -> Self {
        let (size, stride) = (size.max(1), stride.max(1));
        let own = rank / stride % size;
        Self { first: rank - own * stride, stride, size, own, team_size: 1 }
    }

    /// The rank of member `index`.
    #[inline(always)]
    pub fn rank(self, index: u32) -> u32 {
        self.first + index * self.stride
    }

    /// The index that `rank` has in its own group of this kind.
    pub fn index_of(self, rank: u32) -> u32 {
        Self::around(rank, self.size, self.stride).own
    }

    /// The member `distance` places after this rank. `distance` is at most the size.
    #[inline(always)]
    pub fn ahead(self, distance: u32) -> u32 {
        let index = self.own + distance;
        if index < self.size { index } else { index - self.size }
    }

    /// The member `distance` places before this rank. `distance` is at most the size.
    #[inline(always)]
    pub fn behind(self, distance: u32) -> u32 {
        self.ahead(self.size - distance)
    }
}

/// The distances at which a member has peers, in the order in which it serves them.
#[derive(Clone, Copy, Debug)]
pub struct Distances {
    last: u32,
    step: u32,
    size: u32,
    /// How many are left.
    pub count: u32,
}

impl Distances {
    /// All the others in `group`. Stepping a team at a time gives every member its far peers in an
    /// order of its own. In plain order, a whole team would start at one rank's port.
    pub const fn all(group: Group) -> Self {
        Self { last: 0, step: group.team_size, size: group.size, count: group.size - 1 }
    }

    /// A single distance.
    pub const fn only(distance: u32) -> Self {
        Self { last: 0, step: distance, size: u32::MAX, count: 1 }
    }
}

impl Iterator for Distances {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        self.count = self.count.checked_sub(1)?;
        self.last += self.step;
        if self.last >= self.size {
            self.last -= self.size - 1;
        }
        Some(self.last)
    }
}

/// The powers of two below `limit`.
pub fn doubling_distances(limit: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS).map(|power| 1 << power).take_while(move |&distance| distance < limit)
}

/// Which links some of a collective's bytes take.
///
/// A **team** is a run of consecutive ranks in one server. A rank's **counterparts** have its
/// position in the other teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// Straight between any two ranks.
    Direct,
    /// Each byte crosses between two teams once, and the teams' meshes do the rest.
    MeshHeavy,
    /// Each byte crosses a mesh link once, and the links between counterparts do the rest.
    NetworkHeavy,
}

/// The ranks as a grid. A rank exchanges data only with its row, `inner`, and its column, `outer`.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The group that carries most of the bytes: a reduction starts in it, and a gather ends in it.
    pub inner: Group,
    /// The group that joins the inner ones. On the direct route it has only this rank.
    pub outer: Group,
}

impl Grid {
    /// The team of `rank`, and its counterparts.
    #[inline(always)]
    pub fn of_teams(rank: u32, ranks: u32, team_size: u32) -> Self {
        let outer = Group::around(rank, ranks / team_size.max(1), team_size);
        Self { inner: Group::around(rank, team_size, 1), outer }
    }
}

impl Route {
    /// The groups that this rank is in.
    #[inline(always)]
    pub fn grid(self, call: &Call) -> Grid {
        let Call { rank, ranks, team_size, .. } = *call;
        let teams = || Grid::of_teams(rank, ranks, team_size);
        match self {
            Self::Direct => Grid {
                inner: Group { first: 0, stride: 1, size: ranks, own: rank, team_size },
                outer: Group { first: rank, stride: ranks, size: 1, own: 0, team_size: 1 },
            },
            Self::MeshHeavy => teams(),
            Self::NetworkHeavy => Grid { inner: teams().outer, outer: teams().inner },
        }
    }
}
