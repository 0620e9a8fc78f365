//! The steps that schedules are made of.

use super::buffers::{Blocks, Ranks, Span};
use crate::Fault;

pub type Result<T = ()> = core::result::Result<T, Fault>;

/// What one rank does in a collective. Each step starts when the one before it has ended.
pub trait Steps {
    /// Copies between two of this rank's buffers.
    fn copy(&mut self, to: Span, from: Span) -> Result;

    /// Offers blocks to some peers, and copies what others offer into the wanted blocks.
    fn gather(&mut self, exchange: &Exchange) -> Result;

    /// Offers blocks to some peers, and reduces `own` and what others offer into the wanted
    /// buffer. That buffer may be `own`, unless the step is both direct and in rank order.
    fn reduce(&mut self, exchange: &Exchange, own: Span, order: Order) -> Result;

    /// Tells rank `to` that this rank has arrived, and waits until rank `from` says the same.
    fn handshake(&mut self, to: u32, from: u32) -> Result;

    /// Runs `body` with the offset of each `piece` of `bytes`. The steps of all whole pieces must
    /// have the same peers and sizes, because the host counts only the first. With a `piece` of 0
    /// it does nothing.
    fn for_each_piece(
        &mut self,
        bytes: u64,
        piece: u64,
        body: &dyn Fn(&mut dyn Steps, u64) -> Result,
    ) -> Result;

    /// One of the launch's words, which list the blocks of a `_v` collective.
    fn word(&self, index: usize) -> Result<u64>;
}

/// The data that a rank gives and takes in one step. Ranks always read from each other, and every
/// rank that one of them wants a block from must offer it one in the same step.
#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    /// What peers read from this rank. This rank and its readers must give the same split.
    pub offered: Blocks,
    /// Where this rank puts what it reads from peers.
    pub wanted: Blocks,
    /// The size of the largest group that exchanges data in this step. The staging buffer is cut
    /// into this many slots, so all ranks must give the same number.
    pub width: u32,
    /// Where a peer's block is in offload mode.
    pub direct: Direct,
}

impl Exchange {
    /// A staged exchange in which rank `to` reads `sent`, and `received` comes from rank `from`.
    pub const fn pair(to: u32, sent: Span, from: u32, received: Span) -> Self {
        Self {
            offered: Blocks::whole(Ranks::one(to), sent),
            wanted: Blocks::whole(Ranks::one(from), received),
            width: 2,
            direct: Direct::Never,
        }
    }
}

/// In offload mode a rank can read a peer's own buffers, and skip the peer's staging buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direct {
    /// The step is staged in offload mode too.
    Never,
    /// Read this rank's block of the peer's input, which is split as the offered blocks are.
    Input,
    /// Read the peer's output, at the offset where the block goes in this rank's output.
    Output,
}

/// The order in which a step reduces its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// By rank, on one thread. Ranks that reduce the same data then get the same bits.
    Rank,
    /// In whichever fixed order keeps the most links busy.
    Any,
}
