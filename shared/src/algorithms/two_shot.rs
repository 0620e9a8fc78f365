//! Two-shot: each rank first gets one block of the result, and then the others read it.

use super::buffers::{Blocks, Ranks, Split};
use super::call::{Call, Definition, Offload};
use super::mesh::Mesh;
use super::steps::{Direct, Result, Steps};
use crate::{Collective, DataType};

pub const DEFINITION: Definition = Definition {
    schedules: &[(Collective::AllReduce, all_reduce), (Collective::Broadcast, broadcast)],
    keeps_rank_order: true,
    offload: Offload::Always,
};

fn all_reduce(call: &Call, steps: &mut dyn Steps) -> Result {
    let (mesh, block) = (Mesh::of_all(call), call.input.block_bytes(call.ranks, call.data_type));
    let own = call.output.block(block, call.rank);
    mesh.reduce_scatter(steps, call.input, Split::Even(block), own)?;
    mesh.all_gather(steps, call.output, block)
}

fn broadcast(call: &Call, steps: &mut dyn Steps) -> Result {
    let (mesh, block) = (Mesh::of_all(call), call.output.block_bytes(call.ranks, DataType::U8));
    let own = call.output.block(block, call.rank);
    mesh.scatter(steps, call.checked_root()?, (call.input, Split::Even(block)), own)?;
    // The root has every block already, so it offers its own and reads none.
    let offered = Blocks::whole(Ranks { except: Some(call.root), ..call.all() }, own);
    let wanted = match call.rank == call.root {
        true => Blocks::NONE,
        false => mesh.blocks(call.output, Split::Even(block)),
    };
    steps.gather(&mesh.exchange(offered, wanted, Direct::Output))
}
