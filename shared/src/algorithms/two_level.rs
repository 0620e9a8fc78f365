//! Two levels: each byte crosses between two servers only once.
//!
//! The ranks form teams of one size, each inside a server. A rank works with its whole team at
//! once, and then with its counterparts one by one. A counterpart has the same place in another team.
//! No other two ranks need a channel, which is all that the two boards of 16 A2s allow.

use super::buffers::{Blocks, Memory, Span, Split};
use super::call::{Call, Definition, Offload, piece_bytes};
use super::doubling::distances;
use super::mesh::Mesh;
use super::steps::{Exchange, Order, Result, Steps};
use crate::{Collective, DataType};

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, all_reduce),
        (Collective::ReduceScatter, reduce_scatter),
        (Collective::AllGather, all_gather),
        (Collective::Reduce, reduce),
        (Collective::Broadcast, broadcast),
        (Collective::Scatter, scatter),
        (Collective::AllToAll, all_to_all),
        (Collective::Barrier, barrier),
    ],
    keeps_rank_order: false,
    offload: Offload::Never,
};

fn all_reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    let (team, block) =
        (Mesh::of_team(call), call.input.block_bytes(call.team_size, call.data_type));
    let team_sum = team.own_block(steps, call.output, Split::Even(block))?;
    team.reduce_scatter(steps, call.input, Split::Even(block), team_sum)?;

    // Each counterpart finishes one share of the block, so that all ranks get the same bits.
    let share_bytes = team_sum.block_bytes(team_count(call), call.data_type);
    let share = |rank| team_sum.block(share_bytes, team_of(call, rank));
    let own = share(call.rank);
    for (to, from) in counterparts(call) {
        steps.reduce(&across(call, to, share(to), from, own), own, Order::Any)?;
    }
    for (to, from) in counterparts(call) {
        steps.gather(&across(call, to, own, from, share(from)))?;
    }
    team.all_gather(steps, call.output, block)
}

fn reduce_scatter(call: &Call, steps: &mut dyn Steps) -> Result {
    let (team, block) = (Mesh::of_team(call), call.output.len);
    team.reduce_scatter(
        steps,
        team_blocks(call, call.input, block, call.rank),
        Split::Even(block),
        call.output,
    )?;

    // This team's sum for a counterpart waits in the staging buffer, a piece at a time.
    let piece = piece_bytes(call.partial_bytes, call.data_type)?;
    counterparts(call).try_for_each(|(to, from)| {
        steps.for_each_piece(block, piece, &|steps, offset| {
            let result = call.output.chunk(offset, piece);
            let partial = Span::new(Memory::Partial, result.len);
            let (blocks, pieces) = team_pieces(call, call.input, block, to, offset, result.len);
            team.reduce_scatter(steps, blocks, pieces, partial)?;
            steps.reduce(&across(call, to, partial, from, result), result, Order::Any)
        })
    })
}

fn all_gather(call: &Call, steps: &mut dyn Steps) -> Result {
    let block = call.input.len;
    let own = call.output.block(block, call.rank);
    steps.copy(own, call.input)?;
    for (to, from) in counterparts(call) {
        steps.gather(&across(call, to, own, from, call.output.block(block, from)))?;
    }
    let team_bytes = block * u64::from(call.team_size);
    steps.for_each_piece(call.output.len, team_bytes, &|steps, offset| {
        Mesh::of_team(call).all_gather(steps, call.output.chunk(offset, team_bytes), block)
    })
}

/// The root's counterpart in each team reduces that team's inputs, a piece at a time.
fn reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    let root = call.checked_root()?;
    let (leader, piece) =
        (counterpart(call, root, call.rank), piece_bytes(call.partial_bytes, call.data_type)?);
    steps.for_each_piece(call.input.len, piece, &|steps, offset| {
        let own = call.input.chunk(offset, piece);
        let sum = match call.rank == root {
            true => call.output.chunk(offset, piece),
            false => Span::new(Memory::Partial, own.len),
        };
        Mesh::of_team(call).reduce(steps, leader, own, sum)?;
        if call.rank == root {
            counterparts(call)
                .try_for_each(|(_, from)| steps.reduce(&fetch(call, from, sum), sum, Order::Any))
        } else if call.rank == leader {
            steps.reduce(&offer(call, root, sum), Blocks::NONE.buffer, Order::Any)
        } else {
            Ok(())
        }
    })
}

/// The root's counterparts read from it, and then each team reads from one of those.
fn broadcast(call: &Call, steps: &mut dyn Steps) -> Result {
    let (root, data) = (call.checked_root()?, call.output);
    let leader = counterpart(call, root, call.rank);
    if call.rank == root {
        steps.copy(data, call.input)?;
        counterparts(call).try_for_each(|(to, _)| steps.gather(&offer(call, to, data)))?;
    } else if call.rank == leader {
        steps.gather(&fetch(call, root, data))?;
    }
    Mesh::of_team(call).scatter(steps, leader, (data, Split::Whole), data)
}

/// Each rank of the root's team passes its counterparts' blocks on to them, a piece at a time.
fn scatter(call: &Call, steps: &mut dyn Steps) -> Result {
    let (root, block) = (call.checked_root()?, call.output.len);
    let (relay, piece) =
        (counterpart(call, call.rank, root), piece_bytes(call.partial_bytes, DataType::U8)?);
    if call.rank != relay {
        return steps.for_each_piece(block, piece, &|steps, offset| {
            steps.gather(&fetch(call, relay, call.output.chunk(offset, piece)))
        });
    }
    let team = Mesh::of_team(call);
    for (to, _) in counterparts(call) {
        steps.for_each_piece(block, piece, &|steps, offset| {
            let partial = Span::new(Memory::Partial, piece.min(block - offset));
            team.scatter(
                steps,
                root,
                team_pieces(call, call.input, block, to, offset, partial.len),
                partial,
            )?;
            steps.gather(&offer(call, to, partial))
        })?;
    }
    team.scatter(
        steps,
        root,
        (team_blocks(call, call.input, block, root), Split::Even(block)),
        call.output,
    )
}

/// A rank reads all that a counterpart has for its team, a piece at a time, and hands it out there.
fn all_to_all(call: &Call, steps: &mut dyn Steps) -> Result {
    let (team, size) = (Mesh::of_team(call), u64::from(call.team_size.max(1)));
    let (block, room) = (call.input.len / u64::from(call.ranks.max(1)), call.partial_bytes / size);
    let of_own_team = |buffer| (team_blocks(call, buffer, block, call.rank), Split::Even(block));
    team.all_to_all(steps, of_own_team(call.input), of_own_team(call.output))?;
    counterparts(call).try_for_each(|(to, from)| {
        let piece = piece_bytes(room, DataType::U8)?;
        steps.for_each_piece(block, piece, &|steps, offset| {
            let len = piece.min(block - offset);
            let partial = Span::new(Memory::Partial, len * size);
            for place in 0..call.team_size {
                let sent =
                    team_blocks(call, call.input, block, to).block(block, place).chunk(offset, len);
                steps.gather(&across(call, to, sent, from, partial.block(len, place)))?;
            }
            team.all_to_all(
                steps,
                (partial, Split::Even(len)),
                team_pieces(call, call.output, block, from, offset, len),
            )
        })
    })
}

/// After a dissemination barrier in its team, a rank speaks for all of that team.
fn barrier(call: &Call, steps: &mut dyn Steps) -> Result {
    let size = call.team_size.max(1);
    let ahead = |distance| counterpart(call, call.rank + distance, call.rank);
    distances(size)
        .try_for_each(|distance| steps.handshake(ahead(distance), ahead(size - distance)))?;
    counterparts(call).try_for_each(|(to, from)| steps.handshake(to, from))
}

/// The blocks of `buffer` that belong to the team of `rank`, if it has `block` bytes for each rank.
fn team_blocks(call: &Call, buffer: Span, block: u64, rank: u32) -> Span {
    buffer.block(block * u64::from(call.team_size), team_of(call, rank))
}

/// The `len` bytes at `offset` in each of those blocks.
fn team_pieces(
    call: &Call,
    buffer: Span,
    block: u64,
    rank: u32,
    offset: u64,
    len: u64,
) -> (Span, Split) {
    let pieces = Split::Strided { len: len as u32, stride: block };
    (team_blocks(call, buffer, block, rank).chunk(offset, u64::MAX), pieces)
}

/// The rank that has the same place as `rank`, in the team of `member`.
fn counterpart(call: &Call, rank: u32, member: u32) -> u32 {
    team_of(call, member) * call.team_size + rank % call.team_size.max(1)
}

fn team_count(call: &Call) -> u32 {
    call.ranks / call.team_size.max(1)
}

fn team_of(call: &Call, rank: u32) -> u32 {
    rank / call.team_size.max(1)
}

/// For each step between teams, the counterparts that this rank offers to and reads from.
fn counterparts(call: &Call) -> impl Iterator<Item = (u32, u32)> {
    let distances = (1..team_count(call)).map(|teams| teams * call.team_size);
    distances.map(|distance| (call.ahead(distance), call.behind(distance)))
}

/// An exchange with counterparts, which divides the staging buffer as the team's steps do.
fn across(call: &Call, to: u32, sent: Span, from: u32, received: Span) -> Exchange {
    Exchange { width: call.team_size.max(2), ..Exchange::pair(to, sent, from, received) }
}

/// One half of such an exchange, in which only `to` reads.
fn offer(call: &Call, to: u32, sent: Span) -> Exchange {
    Exchange { wanted: Blocks::NONE, ..across(call, to, sent, to, sent) }
}

/// The other half, in which only this rank reads.
fn fetch(call: &Call, from: u32, received: Span) -> Exchange {
    Exchange { offered: Blocks::NONE, ..across(call, from, received, from, received) }
}
