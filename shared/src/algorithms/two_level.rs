//! Two levels: each byte crosses between two servers only once.
//!
//! The ranks form teams of one size, each inside a server. A rank works with its whole team at
//! once, and then with its counterparts one by one. A counterpart has the same place in another team.

use super::buffers::{Memory, Span, Split};
use super::call::{Call, Definition, Offload, piece_bytes};
use super::mesh::Mesh;
use super::steps::{Exchange, Order, Result, Steps};
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, all_reduce),
        (Collective::ReduceScatter, reduce_scatter),
        (Collective::AllGather, all_gather),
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
    let blocks_for =
        |rank| call.input.block(block * u64::from(call.team_size), team_of(call, rank));
    team.reduce_scatter(steps, blocks_for(call.rank), Split::Even(block), call.output)?;

    // This team's sum for a counterpart waits in the staging buffer, a piece at a time.
    let piece = piece_bytes(call.partial_bytes, call.data_type)?;
    counterparts(call).try_for_each(|(to, from)| {
        steps.for_each_piece(block, piece, &|steps, offset| {
            let result = call.output.chunk(offset, piece);
            let partial = Span::new(Memory::Partial, result.len);
            let pieces = Split::Strided { len: result.len as u32, stride: block };
            team.reduce_scatter(steps, blocks_for(to).chunk(offset, u64::MAX), pieces, partial)?;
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
