//! Ring: blocks pass from each rank to the next, so a rank needs only two channels.

use super::buffers::{Memory, Span};
use super::call::{Call, Definition, Offload, piece_bytes};
use super::steps::{Direct, Exchange, Order, Result, Steps};
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, all_reduce),
        (Collective::ReduceScatter, reduce_scatter),
        (Collective::AllGather, all_gather),
    ],
    keeps_rank_order: false,
    offload: Offload::Always,
};

fn all_reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    let block = call.input.block_bytes(call.ranks, call.data_type);
    reduce_blocks(call, steps, block, call.output.block(block, call.rank))?;
    pass_blocks_on(call, steps, block)
}

fn reduce_scatter(call: &Call, steps: &mut dyn Steps) -> Result {
    reduce_blocks(call, steps, call.output.len, call.output)
}

fn all_gather(call: &Call, steps: &mut dyn Steps) -> Result {
    steps.copy(call.output.block(call.input.len, call.rank), call.input)?;
    pass_blocks_on(call, steps, call.input.len)
}

/// Reduces this rank's block of every input into `result`. Each block's partial result starts at
/// the rank after its owner, and goes once around the ring.
fn reduce_blocks(call: &Call, steps: &mut dyn Steps, block: u64, result: Span) -> Result {
    if call.ranks == 1 {
        return steps.copy(result, call.input.block(block, 0));
    }
    // A step overwrites the partial result that it offers, so a piece must be staged all at once.
    let piece = piece_bytes(call.partial_bytes / 2, call.data_type)?;
    steps.for_each_piece(block.min(call.input.len), piece, &|steps, offset| {
        let own_piece = |hop| call.input.block(block, call.behind(hop + 1)).chunk(offset, piece);
        let mut partial = own_piece(0);
        for hop in 1..call.ranks {
            let own = own_piece(hop);
            let sum = match hop + 1 == call.ranks {
                true => result.chunk(offset, piece),
                false => Span::new(Memory::Partial, own.len),
            };
            let exchange = Exchange::pair(call.ahead(1), partial, call.behind(1), sum);
            steps.reduce(&exchange, own, Order::Any)?;
            partial = sum;
        }
        Ok(())
    })
}

/// Every rank has its own block of the output. In each step it passes on the newest that it has.
fn pass_blocks_on(call: &Call, steps: &mut dyn Steps, block: u64) -> Result {
    (1..call.ranks).try_for_each(|hop| {
        let [sent, received] = [hop - 1, hop].map(|hop| call.output.block(block, call.behind(hop)));
        let exchange = Exchange::pair(call.ahead(1), sent, call.behind(1), received);
        steps.gather(&Exchange { direct: Direct::Output, ..exchange })
    })
}
