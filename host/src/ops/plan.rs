//! Plans a collective for one rank, and acquires what the plan needs.

use aicpu_shared::algorithms::Helpers;
use aicpu_shared::operator::{COMMON_LANE, CollectiveArgs};

use crate::comm::Rank;
use crate::planner::{Plan, Shape};
use crate::{Collective, DataType, ReduceOp, Result};

/// The shape of a call with root 0, under the options of `rank`. The copy engine has its reduction.
pub fn shape(rank: &Rank, collective: Collective, bytes: u64, data_type: DataType) -> Shape {
    let options = &rank.context.options;
    Shape {
        collective,
        root: 0,
        bytes,
        data_type,
        reduces_on_aicpu: false,
        is_strict: options.strict && collective.reduces(),
        chain: 1,
        may_offload: options.offload,
        requested: options.algorithm,
    }
}

pub fn plan(rank: &Rank, shape: Shape) -> Result<Plan> {
    let world = &rank.world;
    let refuse = |needed| {
        rank.require_staging(0..world.size(), needed).expect_err("the smallest has too little")
    };
    world.choices.plan((&world.machine(), rank.number()), shape, &refuse)
}

/// Connects the channels and opens the threads of `plan`, and returns the kernel's arguments.
pub fn acquire(rank: &Rank, shape: &Shape, plan: &Plan, op: ReduceOp) -> Result<CollectiveArgs> {
    rank.ensure_resources(0, plan.peers.iter().map(|&peer| (peer, COMMON_LANE)))?;
    let (helpers, crews) = open_crews(rank, plan.helpers, plan.cut.pipelines.max(1));
    Ok(CollectiveArgs {
        collective: shape.collective as u8,
        algorithm: plan.algorithm as u8,
        data_type: shape.data_type as u8,
        op: op as u8,
        root: shape.root,
        piece_bytes: plan.cut.piece_bytes,
        pipelines: plan.cut.pipelines as u8,
        crews: crews as u8,
        near_helpers: helpers.near as u8,
        far_helpers: helpers.far as u8,
        offload: plan.offloads.into(),
        strict: shape.is_strict.into(),
        chain: plan.chain as u8,
        reserved: 0,
    })
}

/// Opens a crew of threads for each pipeline, and returns the helpers of each and their number.
/// If threads are short, the pipelines share a crew, and then peers share threads. That is this
/// rank's own affair, and changes no result.
pub fn open_crews(rank: &Rank, helpers: Helpers, pipelines: u32) -> (Helpers, u32) {
    let wanted = pipelines * helpers.threads() - 1;
    let opened = rank.helpers_up_to(wanted as usize) as u32;
    if opened == wanted {
        return (helpers, pipelines);
    }
    let far = helpers.far.min(opened / 2);
    (Helpers { near: helpers.near.min(opened - far), far }, 1)
}
