//! What a schedule is given, and what an algorithm declares about itself.

use super::buffers::{Ranks, Span};
use super::steps::{Order, Result, Steps};
use crate::operator::{MAX_SLICE_BYTES, STAGING_PARTS};
use crate::{Collective, DataType, Fault};

/// One rank's steps in one collective.
pub type Schedule = fn(&Call, &mut dyn Steps) -> Result;

/// An algorithm. Whatever is not declared here is derived by running its schedules.
pub struct Definition {
    /// The collectives that it implements.
    pub schedules: &'static [(Collective, Schedule)],
    /// Whether its reductions follow [`Call::order`], so that strict mode may choose it.
    pub keeps_rank_order: bool,
    /// When its calls use offload mode, if the user has turned that on.
    pub offload: Offload,
}

/// When an algorithm's calls exchange their buffers' addresses, for steps that read them directly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offload {
    /// Every step is staged, and a call does not wait for the other ranks' calls.
    Never,
    /// A reduction in place is staged, because a rank could overwrite input that a peer still reads.
    OutOfPlace,
    /// A reduction in place is staged only in strict mode.
    Always,
}

/// One rank's view of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// This rank.
    pub rank: u32,
    /// How many ranks there are, at least 1.
    pub ranks: u32,
    /// The ranks form teams of this many consecutive ranks, each inside one server.
    pub team_size: u32,
    /// The root, if the collective has one. It has not been checked.
    pub root: u32,
    /// The whole input.
    pub input: Span,
    /// The whole output.
    pub output: Span,
    /// The type of the elements that are reduced.
    pub data_type: DataType,
    /// [`Order::Rank`] in strict mode.
    pub order: Order,
    /// The size of [`Memory::Partial`](super::Memory::Partial).
    pub partial_bytes: u64,
}

impl Call {
    /// Every rank.
    pub fn all(&self) -> Ranks {
        Ranks::new(0, self.ranks)
    }

    /// The root, or a fault if there is no such rank.
    pub fn checked_root(&self) -> Result<u32> {
        let fault = Fault::BadArgument { index: 8, value: self.root.into() };
        if self.root < self.ranks { Ok(self.root) } else { Err(fault) }
    }

    /// The rank `distance` places after this one in the ring of all ranks.
    pub fn ahead(&self, distance: u32) -> u32 {
        (self.rank + distance) % self.ranks.max(1)
    }

    /// The rank `distance` places before this one. `distance` is at most the number of ranks.
    pub fn behind(&self, distance: u32) -> u32 {
        self.ahead(self.ranks - distance)
    }
}

/// The size of each of the [`STAGING_PARTS`] of a staging buffer.
#[inline(always)]
pub fn staging_part_bytes(staging_bytes: u64) -> u64 {
    let part = staging_bytes / STAGING_PARTS;
    // Parts are whole cache lines, unless that would leave too little.
    part & if part >= 4096 { !63 } else { !7 }
}

/// The largest piece of whole elements that fits in `room` bytes and in one transfer.
#[inline(always)]
pub fn piece_bytes(room: u64, data_type: DataType) -> Result<u64> {
    match data_type.round_down(room.min(MAX_SLICE_BYTES)) {
        0 => Err(Fault::StagingTooSmall { bytes: room, needed: data_type.size() }),
        piece => Ok(piece),
    }
}
