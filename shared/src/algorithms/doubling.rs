//! Recursive doubling: partners at distances of 1, 2, 4 and so on combine all that they have.

use super::definition::Definition;
use super::grid;
use super::group::{Group, Route, doubling_distances};
use super::piece::Piece;
use super::span::Memory::{Input, Output};
use super::span::Transfer;
use super::steps::Access::{Read, Write};
use super::steps::Result;
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[(Collective::AllReduce, all_reduce), (Collective::Barrier, grid::barrier)],
    offloaded: &[],
    routes: &[Route::Direct],
    keeps_rank_order: false,
};

/// The ranks below the largest power of two do the doubling. Each rank above it gives its input to
/// one of them first, and reads the result from there at the end.
fn all_reduce(piece: &mut Piece) -> Result {
    let (rank, ranks, len) = (piece.call.rank, piece.call.ranks, piece.len);
    let (input, output, slots) = (piece.vector(Input), piece.vector(Output), piece.staging(2, len));
    let doublers = 1 << ranks.max(1).ilog2();
    let (with_extra, has_extra) = (Group::around(rank, 2, doublers), rank | doublers < ranks);
    let is_doubler = rank < doublers;
    let (mut sum, mut other) = (slots.slot(input, 0), slots.slot(input, 1));

    piece.next_stage()?;
    piece.exchange((Write, with_extra), len, &|from, _| {
        Transfer::new(other, input).filter(|_| has_extra && from == 1)
    })?;
    if is_doubler {
        piece.copy(sum, input)?;
    }
    piece.next_stage()?;
    if is_doubler && has_extra {
        piece.reduce(sum, other)?;
    }
    for pair in doubling_distances(doublers).map(|distance| Group::around(rank, 2, distance)) {
        piece.next_stage()?;
        piece.exchange((Write, pair), len, &|_, _| {
            Transfer::new(other, sum).filter(|_| is_doubler)
        })?;
        // Both reduce into the lower rank's operand, so that they get the same bits even for NaNs.
        if pair.own == 1 {
            (sum, other) = (other, sum);
        }
        piece.next_stage()?;
        if is_doubler {
            piece.reduce(sum, other)?;
        }
    }
    piece.next_stage()?;
    piece.exchange((Read, with_extra), len, &|from, _| {
        Transfer::new(output, sum).filter(|_| has_extra && from == 0)
    })?;
    if is_doubler { piece.copy(output, sum) } else { Ok(()) }
}
