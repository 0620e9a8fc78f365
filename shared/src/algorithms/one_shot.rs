//! One-shot: each rank reads all that it needs straight from the ranks that have it, in one step.

use super::buffers::{Blocks, List, Split};
use super::call::{Call, Definition, Offload};
use super::mesh::Mesh;
use super::steps::{Direct, Order, Result, Steps};
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, all_reduce),
        (Collective::Reduce, reduce),
        (Collective::ReduceScatter, reduce_scatter),
        (Collective::ReduceScatterV, reduce_scatter_v),
        (Collective::AllGather, all_gather),
        (Collective::AllGatherV, all_gather_v),
        (Collective::Broadcast, broadcast),
        (Collective::Scatter, scatter),
        (Collective::AllToAll, all_to_all),
        (Collective::AllToAllV, all_to_all_v),
    ],
    keeps_rank_order: true,
    offload: Offload::OutOfPlace,
};

const SENT: Split = Split::Listed(List::Sent);
const RECEIVED: Split = Split::Listed(List::Received);

/// Every rank reduces everything by itself, so only a common order gives all the same bits.
fn all_reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    let [offered, wanted] = [call.input, call.output].map(|span| Blocks::whole(call.all(), span));
    let exchange = Mesh::of_all(call).exchange(offered, wanted, Direct::Input);
    steps.reduce(&exchange, call.input, Order::Rank)
}

fn reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    Mesh::of_all(call).reduce(steps, call.checked_root()?, call.input, call.output)
}

fn reduce_scatter(call: &Call, steps: &mut dyn Steps) -> Result {
    Mesh::of_all(call).reduce_scatter(steps, call.input, Split::Even(call.output.len), call.output)
}

fn reduce_scatter_v(call: &Call, steps: &mut dyn Steps) -> Result {
    Mesh::of_all(call).reduce_scatter(steps, call.input, SENT, call.output)
}

fn all_gather(call: &Call, steps: &mut dyn Steps) -> Result {
    steps.copy(call.output.block(call.input.len, call.rank), call.input)?;
    Mesh::of_all(call).all_gather(steps, call.output, call.input.len)
}

fn all_gather_v(call: &Call, steps: &mut dyn Steps) -> Result {
    swap_blocks(call, steps, Split::Whole, RECEIVED)
}

fn broadcast(call: &Call, steps: &mut dyn Steps) -> Result {
    Mesh::of_all(call).scatter(steps, call.checked_root()?, (call.input, Split::Whole), call.output)
}

fn scatter(call: &Call, steps: &mut dyn Steps) -> Result {
    let input = (call.input, Split::Even(call.output.len));
    Mesh::of_all(call).scatter(steps, call.checked_root()?, input, call.output)
}

fn all_to_all(call: &Call, steps: &mut dyn Steps) -> Result {
    let split = Split::Even(call.input.len / u64::from(call.ranks.max(1)));
    swap_blocks(call, steps, split, split)
}

fn all_to_all_v(call: &Call, steps: &mut dyn Steps) -> Result {
    swap_blocks(call, steps, SENT, RECEIVED)
}

fn swap_blocks(call: &Call, steps: &mut dyn Steps, sent: Split, received: Split) -> Result {
    Mesh::of_all(call).all_to_all(steps, (call.input, sent), (call.output, received))
}
