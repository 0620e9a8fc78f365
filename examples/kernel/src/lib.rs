//! The device side of the `launch_context` and `primitives` examples.
#![no_std]

use aicpu_kernel::{
    Args, Cached, DataType, Launch, Mode, NotifyIndex, ReduceOp, Reduction, Result, Tag,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Copies buffer 0 to buffer 1, half on the main thread and half on a helper.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SplitCopy;

impl Args for SplitCopy {
    const ENTRY: &'static str = "aicpu_split_copy";
}

aicpu_kernel::entry!(aicpu_split_copy, SplitCopy, split_copy);

fn split_copy(launch: &Launch, _: &SplitCopy) -> Result {
    const TAG: Tag = Tag::new("split copy");
    let (input, output, main, helper) =
        (launch.local(0)?, launch.local(1)?, launch.main(), launch.helper(1)?);
    let half = input.len() / 2;

    launch.set_mode(Mode::Batch, TAG)?;
    let outcome = launch.cached("split copy", [input, output], || {
        main.record(helper, NotifyIndex(0))?;
        helper.wait(NotifyIndex(0))?;
        helper.copy(output.chunk(half, u64::MAX), input.chunk(half, u64::MAX))?;
        helper.record(main, NotifyIndex(1))?;
        main.copy(output.chunk(0, half), input.chunk(0, half))?;
        main.wait(NotifyIndex(1))
    })?;
    defmt::info!("replayed from the task cache: {=bool}", outcome == Cached::Replayed);
    launch.set_mode(Mode::Eager, TAG)
}

/// Passes a running sum from rank to rank. Buffer 0 holds this rank's `i32`s, and afterwards the
/// sum of its own and all lower ranks'.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PrefixSum;

impl Args for PrefixSum {
    const ENTRY: &'static str = "aicpu_prefix_sum";
}

aicpu_kernel::entry!(aicpu_prefix_sum, PrefixSum, prefix_sum);

fn prefix_sum(launch: &Launch, _: &PrefixSum) -> Result {
    let (thread, data) = (launch.main(), launch.local(0)?);
    if launch.rank() > 0 {
        let previous = launch.channel(launch.rank() - 1)?;
        thread.record_peer(previous, NotifyIndex::ACK)?;
        thread.wait_peer(previous, NotifyIndex::DATA)?;
        thread.reduce(
            data,
            launch.inbox().slice(0, data.len())?,
            Reduction::new(DataType::I32, ReduceOp::Sum)?,
        )?;
    }
    if launch.rank() + 1 < launch.ranks() {
        let next = launch.channel(launch.rank() + 1)?;
        thread.wait_peer(next, NotifyIndex::ACK)?;
        thread.write_with_notify(
            next,
            next.inbox().slice(0, data.len())?,
            data,
            NotifyIndex::DATA,
        )?;
    }
    Ok(())
}
