//! Ring: blocks pass from each rank to the next, so a rank needs only two channels.

use super::definition::Definition;
use super::group::{Distances, Route};
use super::hops::Shares;
use super::piece::Piece;
use super::span::Memory::{Input, Output};
use super::span::{Span, Transfer};
use super::steps::Access::Write;
use super::steps::Result;
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, all_reduce),
        (Collective::ReduceScatter, reduce_scatter),
        (Collective::AllGather, all_gather),
    ],
    offloaded: &[],
    routes: &[Route::Direct],
    keeps_rank_order: false,
};

/// Each rank's block of a buffer.
type Block<'a> = &'a dyn Fn(u32) -> Span;

fn all_reduce(piece: &mut Piece) -> Result {
    let (input, output) = (piece.vector(Input), piece.vector(Output));
    let shares = Shares::new(piece, piece.grid.inner, piece.len, None);
    let sum = reduce_blocks(piece, shares.bytes, &|rank| shares.of(input, rank))?;
    pass_blocks_on(piece, sum, shares.bytes, &|rank| shares.of(output, rank))
}

fn reduce_scatter(piece: &mut Piece) -> Result {
    let blocks = piece.blocks(Input);
    let sum = reduce_blocks(piece, piece.len, &|rank| blocks.of(rank))?;
    piece.copy(piece.vector(Output), sum)
}

fn all_gather(piece: &mut Piece) -> Result {
    let blocks = piece.blocks(Output);
    pass_blocks_on(piece, piece.vector(Input), piece.len, &|rank| blocks.of(rank))
}

/// Reduces this rank's block of every input, and returns where it is. Each block's partial result
/// starts at the rank after its owner, and goes once around the ring.
#[inline(never)]
fn reduce_blocks(piece: &mut Piece, longest: u64, input: Block) -> Result<Span> {
    let (ring, slots) = (piece.grid.inner, piece.staging(3, longest));
    let mut partial = input(ring.behind(1));
    for hop in 1..ring.size {
        let own = input(ring.behind(hop + 1));
        partial = shift(piece, slots.row(hop % 2), partial, own)?;
        // The AICPU may do the reduction, and it touches only staging memory.
        let staged = slots.row(2).slot(own, 0);
        piece.copy(staged, own)?;
        piece.next_stage()?;
        piece.reduce(partial, staged)?;
    }
    Ok(partial)
}

/// Fills the output, starting with this rank's block, which is at `own`. In each stage a rank
/// passes on the newest block that it has.
fn pass_blocks_on(piece: &mut Piece, own: Span, longest: u64, output: Block) -> Result {
    let (ring, slots) = (piece.grid.inner, piece.staging(2, longest));
    let mut newest = own;
    for hop in 1..ring.size {
        let arrived = shift(piece, slots.row(hop % 2), newest, output(ring.behind(hop)))?;
        piece.copy(output(ring.behind(hop - 1)), newest)?;
        newest = arrived;
    }
    piece.next_stage()?;
    piece.copy(output(ring.ahead(1)), newest)
}

/// Starts a stage that writes `sent` to the `slot` of the next rank. Returns what the previous rank
/// writes to this one, which is as long as `expected`.
#[inline(never)]
fn shift(piece: &mut Piece, slot: Span, sent: Span, expected: Span) -> Result<Span> {
    let ring = piece.grid.inner;
    piece.next_stage()?;
    piece.exchange_at((Write, ring), Distances::only(1), slot.len, &|from, _| {
        let block = if from == ring.own { sent } else { expected };
        Transfer::new(slot.slot(block, 0), block)
    })?;
    Ok(slot.slot(expected, 0))
}
