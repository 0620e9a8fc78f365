//! How a schedule names bytes and ranks. It uses offsets, so the host can follow it without memory.

use crate::{DataType, Fault};

/// One of the three buffers that a schedule works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The collective's input.
    Input,
    /// The collective's output, which may overlap the input.
    Output,
    /// The part of the staging buffer that holds partial results.
    Partial,
}

/// A range of bytes in one of this rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The buffer.
    pub memory: Memory,
    /// Where the range starts in the buffer.
    pub offset: u64,
    /// Its length.
    pub len: u64,
}

impl Span {
    /// The first `len` bytes of `memory`.
    pub const fn new(memory: Memory, len: u64) -> Self {
        Self { memory, offset: 0, len }
    }

    /// At most `limit` bytes from `offset` on. It is short or empty if it would pass the end.
    pub fn chunk(self, offset: u64, limit: u64) -> Self {
        let offset = offset.min(self.len);
        Self { offset: self.offset + offset, len: limit.min(self.len - offset), ..self }
    }

    /// Block `index`, if the span is cut into blocks of `bytes`.
    pub fn block(self, bytes: u64, index: u32) -> Self {
        self.chunk(u64::from(index) * bytes, bytes)
    }

    /// The smallest block of whole elements of which `count` cover the span.
    pub fn block_bytes(self, count: u32, data_type: DataType) -> u64 {
        data_type.round_down(self.len.div_ceil(count.max(1).into()) + data_type.size() - 1)
    }
}

/// Consecutive ranks, of which one may be left out.
#[derive(Clone, Copy, Debug)]
pub struct Ranks {
    /// The lowest.
    pub first: u32,
    /// How many there are, counting the one that is left out.
    pub count: u32,
    /// The one that is left out.
    pub except: Option<u32>,
}

impl Ranks {
    /// No rank.
    pub const NONE: Self = Self::new(0, 0);

    /// `count` ranks from `first` on.
    pub const fn new(first: u32, count: u32) -> Self {
        Self { first, count, except: None }
    }

    /// A single rank.
    pub const fn one(rank: u32) -> Self {
        Self::new(rank, 1)
    }

    /// These ranks in order, without `own`.
    #[inline(always)]
    pub fn others(self, own: u32) -> impl Iterator<Item = u32> {
        let except = self.except.unwrap_or(own);
        let (mut next, end) = (self.first, self.first + self.count);
        // A filtered range would take three more instructions for each rank.
        core::iter::from_fn(move || {
            while next == own || next == except {
                next += 1;
            }
            next += 1;
            (next <= end).then_some(next - 1)
        })
    }
}

/// One of the two lists of blocks that a `_v` collective is given.
#[derive(Clone, Copy, Debug)]
pub enum List {
    /// The block of the input that each rank gets.
    Sent = 0,
    /// The block of the output that each rank fills.
    Received = 2,
}

/// How a buffer is divided among some ranks.
#[derive(Clone, Copy, Debug)]
pub enum Split {
    /// Every rank's block is the whole buffer.
    Whole,
    /// The blocks have this many bytes. The last ones may be short or empty.
    Even(u64),
    /// The blocks start at even distances, with gaps between them.
    Strided {
        /// The bytes of each block.
        len: u32,
        /// The distance from one block's start to the next.
        stride: u64,
    },
    /// The caller has listed each block's offset and length.
    Listed(List),
}

impl Split {
    /// The offset and the greatest length of block `index`. `word` reads the launch's words, which
    /// hold each rank's sent block and then its received block.
    #[inline(always)]
    pub fn bounds(
        self,
        index: u32,
        word: impl Fn(usize) -> Result<u64, Fault>,
    ) -> Result<(u64, u64), Fault> {
        Ok(match self {
            Self::Whole => (0, u64::MAX),
            Self::Even(bytes) => (u64::from(index) * bytes, bytes),
            Self::Strided { len, stride } => (u64::from(index) * stride, len.into()),
            Self::Listed(list) => {
                let first = 4 * index as usize + list as usize;
                (word(first)?, word(first + 1)?)
            }
        })
    }
}

/// A block of one of this rank's buffers for each of some ranks. The first rank has block 0.
#[derive(Clone, Copy, Debug)]
pub struct Blocks {
    /// The ranks that the blocks are for. This rank may be among them, and is then skipped.
    pub ranks: Ranks,
    /// Where they are.
    pub buffer: Span,
    /// How the buffer is divided.
    pub split: Split,
}

impl Blocks {
    /// No block for any rank.
    pub const NONE: Self = Self::whole(Ranks::NONE, Span::new(Memory::Output, 0));

    /// The whole of `buffer` for each of `ranks`.
    pub const fn whole(ranks: Ranks, buffer: Span) -> Self {
        Self { ranks, buffer, split: Split::Whole }
    }
}
