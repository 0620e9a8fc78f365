//! An all-gather in which each block goes once round the ranks.

use aicpu_kernel::{Buffer, Launch, NotifyIndex, Result};

aicpu_kernel::entry! {
    /// Gathers every rank's block. All ranks must have staging buffers of the same size.
    pub struct RingAllGather<'a> {
        /// This rank's block.
        pub input: Buffer<'a, i32>,
        /// Every rank's block, in rank order.
        pub output: Buffer<'a, i32>,
    } => ring_all_gather
}

fn ring_all_gather(launch: &Launch, args: &RingAllGather) -> Result {
    let (thread, inbox, ranks) = (launch.main(), launch.inbox(), launch.ranks());
    let behind = |distance: u32| (launch.rank() + ranks - distance) % ranks;
    let block = |rank: u32| {
        let start = u64::from(rank) * args.input.len();
        args.output.slice(start..start + args.input.len())
    };
    thread.copy(block(launch.rank())?, args.input.bytes())?;
    for step in 1..ranks {
        let (next, previous) = (launch.channel(behind(ranks - 1))?, launch.channel(behind(1))?);
        let (leaving, arriving) = (block(behind(step - 1))?, block(behind(step))?);
        for (leaving, arriving) in leaving.chunks(inbox.len()).zip(arriving.chunks(inbox.len())) {
            thread.record_peer(previous, NotifyIndex::ACK)?;
            thread.wait_peer(next, NotifyIndex::ACK)?;
            thread.write(next, next.inbox().slice(0, leaving.len())?, leaving)?;
            thread.record_peer(next, NotifyIndex::DATA)?;
            thread.wait_peer(previous, NotifyIndex::DATA)?;
            thread.copy(arriving, inbox.slice(0, arriving.len())?)?;
        }
    }
    Ok(())
}
