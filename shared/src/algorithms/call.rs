//! What a schedule is given.

use super::span::Memory;
use crate::operator::MAX_SLICE_BYTES;
use crate::{Collective, DataType, Fault};

/// Gives the offset and length of a rank's block in the input or the output.
pub type Listed<'a> = &'a dyn Fn(Memory, u32) -> (u64, u64);

/// One rank's view of a collective.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Which collective it is.
    pub collective: Collective,
    /// This rank.
    pub rank: u32,
    /// How many ranks there are, at least 1.
    pub ranks: u32,
    /// The ranks form teams of this many consecutive ranks, each inside one server.
    pub team_size: u32,
    /// The root, or 0 if the collective has none.
    pub root: u32,
    /// The bytes that are cut into pieces: the vector of an AllReduce, Reduce or Broadcast, and
    /// otherwise one block. Among listed blocks it is the longest.
    pub bytes: u64,
    /// The bytes from one rank's block to the next, in a buffer that has a block for every rank.
    pub stride: u64,
    /// The type of the elements, which no piece splits.
    pub data_type: DataType,
    /// Whether each element must be reduced in rank order.
    pub is_strict: bool,
    /// How many operands of a reduction are combined as they arrive, one in each stage. With 1,
    /// each lands in a slot of its own, which takes the fewest stages. With more, the receiver has
    /// less to reduce itself.
    pub chain: u32,
    /// The blocks of a `_v` collective.
    pub listed: Option<Listed<'a>>,
}

impl Collective {
    /// Whether it combines the ranks' elements.
    #[doc(hidden)]
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter | Self::ReduceScatterV)
    }

    /// Whether one rank is the source or the destination of all its data.
    #[doc(hidden)]
    pub const fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Scatter)
    }

    /// Whether the caller lists each block's offset and length.
    #[doc(hidden)]
    pub const fn lists_blocks(self) -> bool {
        matches!(self, Self::AllGatherV | Self::ReduceScatterV | Self::AllToAllV)
    }

    /// [`Call::bytes`] for buffers of these lengths, if the blocks are not listed.
    #[doc(hidden)]
    pub fn piecewise_bytes(self, [input, output]: [u64; 2], ranks: u32) -> u64 {
        match self {
            Self::ReduceScatter | Self::Scatter => output,
            Self::AllToAll => input / u64::from(ranks.max(1)),
            // A barrier has one piece.
            Self::Barrier => 1,
            _ => input,
        }
    }
}

/// The largest piece of whole elements that fits in `room` bytes and in one transfer.
#[inline(always)]
pub fn piece_bytes(room: u64, data_type: DataType) -> Result<u64, Fault> {
    match data_type.round_down(room.min(MAX_SLICE_BYTES)) {
        0 => Err(Fault::StagingTooSmall { bytes: room, needed: data_type.size() }),
        piece => Ok(piece),
    }
}
