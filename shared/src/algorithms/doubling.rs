//! Recursive doubling: partners at distances of 1, 2, 4 and so on combine all that they have.

use super::buffers::Blocks;
use super::call::{Call, Definition, Offload};
use super::steps::{Exchange, Order, Result, Steps};
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[(Collective::AllReduce, all_reduce), (Collective::Barrier, barrier)],
    keeps_rank_order: false,
    offload: Offload::Always,
};

/// The ranks below the largest power of two do the doubling. Each rank above it gives its input to
/// one of them first, and gets the result back at the end.
fn all_reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    let Call { rank, input, output, .. } = *call;
    let doublers = 1 << call.ranks.max(1).ilog2();
    let partner = rank ^ doublers;
    let both_ways = |sent| Exchange::pair(partner, sent, partner, output);
    let offer = |sent| Exchange { wanted: Blocks::NONE, ..both_ways(sent) };
    let fetch = Exchange { offered: Blocks::NONE, ..both_ways(output) };
    if rank >= doublers {
        steps.reduce(&offer(input), Blocks::NONE.buffer, Order::Any)?;
        return steps.gather(&fetch);
    }
    let has_partner = partner < call.ranks;
    match has_partner {
        true => steps.reduce(&fetch, input, Order::Any)?,
        false => steps.copy(output, input.chunk(0, output.len))?,
    }
    for peer in distances(doublers).map(|distance| rank ^ distance) {
        steps.reduce(&Exchange::pair(peer, output, peer, output), output, Order::Rank)?;
    }
    if has_partner { steps.gather(&offer(output)) } else { Ok(()) }
}

/// A dissemination barrier. After the step at distance `d`, a rank knows that the `2d - 1` ranks
/// before it have arrived.
fn barrier(call: &Call, steps: &mut dyn Steps) -> Result {
    distances(call.ranks)
        .try_for_each(|distance| steps.handshake(call.ahead(distance), call.behind(distance)))
}

/// The powers of two below `limit`.
pub fn distances(limit: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS).map(|power| 1 << power).take_while(move |&distance| distance < limit)
}
