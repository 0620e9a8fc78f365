//! One-shot: each byte goes straight from the rank that has it to the ranks that need it.

use super::definition::Definition;
use super::grid;
use super::group::Route;
use super::hops::reduce_scatter;
use super::piece::Piece;
use super::span::Memory::{Input, Output};
use super::span::{Span, Transfer};
use super::steps::Access::Read;
use super::steps::Result;
use crate::Collective::*;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (AllReduce, reduce),
        (Reduce, reduce),
        (ReduceScatter, grid::reduce_scatter),
        (ReduceScatterV, grid::reduce_scatter),
        (AllGather, grid::all_gather),
        (AllGatherV, grid::all_gather),
        (Broadcast, broadcast),
        (Scatter, grid::scatter),
        (AllToAll, grid::all_to_all),
        (AllToAllV, all_to_all_v),
    ],
    offloaded: &[
        (AllGather, read_inputs),
        (AllGatherV, read_inputs),
        (Broadcast, read_inputs),
        (Scatter, read_inputs),
        (AllToAll, read_inputs),
        (AllToAllV, read_inputs),
    ],
    routes: &[Route::Direct],
    keeps_rank_order: true,
};

/// The root, or in an AllReduce every rank, reduces everything by itself. Without chains all do
/// it in the same order, so they get the same bits.
fn reduce(piece: &mut Piece) -> Result {
    let (call, input) = (piece.call, piece.vector(Input));
    let wants = |rank| call.collective == AllReduce || rank == call.root;
    let share = |rank| input.chunk(0, if wants(rank) { input.len } else { 0 });
    let sum = reduce_scatter(piece, (piece.grid.inner, 1), piece.len, &share)?;
    piece.copy(piece.vector(Output).slot(sum, 0), sum)
}

fn broadcast(piece: &mut Piece) -> Result {
    let (call, output, staged) = (piece.call, piece.vector(Output), piece.staging(1, piece.len));
    let staged = staged.slot(output, 0);
    piece.next_stage()?;
    if call.rank == call.root {
        piece.copy(staged, piece.vector(Input))?;
    }
    piece.next_stage()?;
    piece.exchange((Read, piece.grid.inner), piece.len, &|from, _| {
        Transfer::new(output, staged).filter(|_| from == call.root)
    })
}

/// A rank knows only the blocks that it sends or receives, so each has a slot of the same size.
fn all_to_all_v(piece: &mut Piece) -> Result {
    let (all, sent, received) = (piece.grid.inner, piece.blocks(Input), piece.blocks(Output));
    let slots = piece.staging(all.size, piece.len);
    piece.next_stage()?;
    for peer in (1..all.size).map(|distance| all.ahead(distance)) {
        let block = sent.of(peer);
        piece.copy(slots.row(peer).slot(block, 0), block)?;
    }
    piece.next_stage()?;
    piece.exchange((Read, all), piece.len, &|from, to| {
        let block = if from == all.own { sent.of(to) } else { received.of(from) };
        Transfer::new(block, slots.row(to).slot(block, 0))
    })?;
    piece.copy(received.of(all.own), sent.of(all.own))
}

/// In offload mode a rank reads from its peers' inputs. If the blocks are listed, what it sees of a
/// peer's input is only its own block.
fn read_inputs(piece: &mut Piece) -> Result {
    let (call, all) = (piece.call, piece.grid.inner);
    let (input, sent) = (piece.vector(Input), piece.blocks(Input));
    let (output, received) = (piece.vector(Output), piece.blocks(Output));
    let ends = |from, to| -> Option<(Span, Span)> {
        match call.collective {
            Broadcast => (from == call.root).then_some((output, input)),
            Scatter => (from == call.root).then(|| (output, sent.of(to))),
            AllGather => Some((received.of(from), input)),
            AllToAll => Some((received.of(from), sent.of(to))),
            _ if from == all.own => Some((received.of(from), sent.of(to))),
            _ => Some((received.of(from), input.slot(received.of(from), 0))),
        }
    };
    piece.next_stage()?;
    piece.exchange((Read, all), 0, &|from, to| {
        ends(from, to).and_then(|(to, from)| Transfer::new(to, from))
    })?;
    ends(all.own, all.own).map_or(Ok(()), |(to, from)| piece.copy(to, from))
}
