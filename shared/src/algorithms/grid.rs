//! Each collective on a [`Grid`]. Several algorithms use these, and differ only in their routes.
//!
//! On the direct route the inner group has every rank, and the hops of the outer one fall away.

use super::group::{Distances, Grid, Route, doubling_distances};
use super::hops::{Shares, gather_in_staging, gather_to_output, reduce_scatter as reduce_hop};
use super::piece::{Piece, Schedule};
use super::span::Memory::{Input, Output};
use super::span::{Span, Transfer};
use super::steps::Access::{Read, Write};
use super::steps::Result;
use crate::Collective;

/// The schedules in which the route decides how many bytes each kind of link carries.
pub const ROUTED: &[(Collective, Schedule)] = &[
    (Collective::AllReduce, all_reduce),
    (Collective::Reduce, reduce),
    (Collective::ReduceScatter, reduce_scatter),
    (Collective::AllGather, all_gather),
    (Collective::Broadcast, broadcast),
    (Collective::Scatter, scatter),
];

pub fn all_reduce(piece: &mut Piece) -> Result {
    reduce_and_gather(piece, None)
}

/// The root sends its input like any other rank, and only collects finished shares.
pub fn reduce(piece: &mut Piece) -> Result {
    reduce_and_gather(piece, Some(piece.call.root))
}

/// Whether the root's position in the inner groups gets no share. Between two servers that would
/// leave every byte to the other one, whose mesh could then carry nothing else.
fn leaves_out_root(piece: &Piece) -> bool {
    piece.route != Route::NetworkHeavy || piece.grid.inner.size > 2
}

/// One rank finishes each share, so all that gather it get the same bits.
#[inline(never)]
fn reduce_and_gather(piece: &mut Piece, root: Option<u32>) -> Result {
    let (Grid { inner, outer }, input) = (piece.grid, piece.vector(Input));
    let (parts, chain) = (
        Shares::new(piece, inner, piece.len, root.filter(|_| leaves_out_root(piece))),
        piece.call.chain,
    );
    let mut part =
        reduce_hop(piece, (inner, chain), parts.bytes, &|member| parts.of(input, member))?;
    if outer.size > 1 {
        let shares = Shares::new(piece, outer, parts.bytes, root);
        let sum = reduce_hop(piece, (outer, 1), shares.bytes, &|member| shares.of(part, member))?;
        part = piece.staging(1, parts.bytes).slot(part, 0);
        let wants = |member| root.is_none_or(|root| member == outer.index_of(root));
        gather_in_staging(piece, (part, shares), shares.bytes, sum, &wants)?;
    }
    let output = piece.vector(Output);
    let Some(root) = root else {
        let output = |member| parts.of(output, member);
        return gather_to_output(piece, (inner, part), parts.bytes, output, |_| true);
    };
    // The root's threads are busy writing its input, so they do not read the result as well.
    let result = piece.staging(1, piece.len).slot(output, 0);
    gather_in_staging(piece, (result, parts), parts.bytes, part, &|member| {
        inner.rank(member) == root
    })?;
    piece.next_stage()?;
    if piece.call.rank == root { piece.copy(output, result) } else { Ok(()) }
}

pub fn reduce_scatter(piece: &mut Piece) -> Result {
    let (Grid { inner, outer }, blocks) = (piece.grid, piece.blocks(Input));
    let (longest, chain) = (piece.len.wrapping_mul(outer.size.into()), piece.call.chain);
    let partial =
        reduce_hop(piece, (inner, chain), longest, &|member| blocks.across(inner, member, outer))?;
    let sum = reduce_hop(piece, (outer, 1), piece.len, &|member| partial.row(member))?;
    piece.copy(piece.vector(Output).slot(sum, 0), sum)
}

pub fn all_gather(piece: &mut Piece) -> Result {
    let (Grid { inner, outer }, blocks) = (piece.grid, piece.blocks(Output));
    let own = piece.vector(Input).slot(blocks.of(piece.call.rank), 0);
    let staged = piece.staging(outer.size, piece.len);
    let vector = staged.slot(own.repeated(outer.size, 0), 0).joined();
    gather_in_staging(piece, (vector, Shares::blocks(outer, own.len)), piece.len, own, &|_| true)?;
    let output = |member| blocks.across(inner, member, outer);
    gather_to_output(piece, (inner, staged), staged.bytes(), output, |_| true)
}

/// The root sends each byte once: it scatters the vector, and the other ranks gather it.
pub fn broadcast(piece: &mut Piece) -> Result {
    let (Grid { inner, outer }, root) = (piece.grid, piece.call.root);
    let (input, output) = (piece.vector(Input), piece.vector(Output));
    let parts = Shares::new(piece, inner, piece.len, leaves_out_root(piece).then_some(root));
    let staged = piece.staging(1, parts.bytes);
    scatter_from_root(piece, staged, &|member| parts.of(input, member))?;
    if outer.size > 1 {
        let part = staged.slot(parts.of(input, inner.own), 0);
        let shares = Shares::new(piece, outer, parts.bytes, Some(root));
        let source = outer.index_of(root);
        piece.next_stage()?;
        piece.exchange((Write, outer), shares.bytes, &|from, to| {
            let share = shares.of(part, to);
            Transfer::new(share, share).filter(|_| from == source)
        })?;
        if outer.size > 2 {
            let own = shares.of(part, outer.own);
            gather_in_staging(piece, (part, shares), shares.bytes, own, &|member| {
                member != source
            })?;
        }
    }
    let wants = |member| inner.rank(member) != root;
    gather_to_output(piece, (inner, staged), parts.bytes, |member| parts.of(output, member), wants)
}

/// Each member of the root's inner group relays the blocks of its own outer group.
pub fn scatter(piece: &mut Piece) -> Result {
    let (Grid { inner, outer }, blocks) = (piece.grid, piece.blocks(Input));
    let staged = piece.staging(outer.size, piece.len);
    scatter_from_root(piece, staged, &|member| blocks.across(inner, member, outer))?;
    let (relay, output) = (outer.index_of(piece.call.root), piece.vector(Output));
    piece.next_stage()?;
    piece.exchange((Read, outer), piece.len, &|from, to| {
        Transfer::new(output, staged.slot(output, to)).filter(|_| from == relay)
    })?;
    if outer.own == relay { piece.copy(output, staged.slot(output, relay)) } else { Ok(()) }
}

/// Gives each member of the root's inner group its `share` of the root's input, at `staged`.
#[inline(never)]
fn scatter_from_root(piece: &mut Piece, staged: Span, share: &dyn Fn(u32) -> Span) -> Result {
    let (inner, root) = (piece.grid.inner, piece.call.root);
    piece.next_stage()?;
    piece.exchange((Write, inner), staged.bytes(), &|from, to| {
        let share = (inner.rank(from) == root).then(|| share(to))?;
        Transfer::new(staged.slot(share, 0), share)
    })?;
    let own = share(inner.own);
    if piece.call.rank == root { piece.copy(staged.slot(own, 0), own) } else { Ok(()) }
}

/// A rank gets all that its outer group has for its inner one, whose members read it from there.
pub fn all_to_all(piece: &mut Piece) -> Result {
    let (Grid { inner, outer }, len) = (piece.grid, piece.vector(Input).len);
    let [row_bytes, column_bytes] = [inner, outer].map(|it| piece.len.wrapping_mul(it.size.into()));
    let (sent, received) = (piece.blocks(Input), piece.blocks(Output));
    let staged = piece.staging(outer.size, row_bytes);
    let send = |from, to| {
        let blocks = sent.across(outer, to, inner);
        (staged.slot(blocks, from), blocks)
    };
    piece.next_stage()?;
    piece.exchange((Write, outer), row_bytes, &|from, to| {
        let (slot, blocks) = send(from, to);
        Transfer::new(slot, blocks)
    })?;
    let (slot, blocks) = send(outer.own, outer.own);
    piece.copy(slot, blocks)?;

    let fetch = |from, to| {
        let column =
            staged.block(len, to).repeated(outer.size, len.wrapping_mul(inner.size.into()));
        (received.across(inner, from, outer), column)
    };
    piece.next_stage()?;
    piece.exchange((Read, inner), column_bytes, &|from, to| {
        let (blocks, column) = fetch(from, to);
        Transfer::new(blocks, column)
    })?;
    let (blocks, column) = fetch(inner.own, inner.own);
    piece.copy(blocks, column)
}

/// A dissemination barrier in each group. After the stage at distance `d`, a rank knows that the
/// `2d - 1` members before it have arrived.
pub fn barrier(piece: &mut Piece) -> Result {
    for group in [piece.grid.inner, piece.grid.outer] {
        for distance in doubling_distances(group.size) {
            piece.next_stage()?;
            let signal = |_, _| Some(Transfer::SIGNAL);
            piece.exchange_at((Write, group), Distances::only(distance), 0, &signal)?;
        }
    }
    Ok(())
}
