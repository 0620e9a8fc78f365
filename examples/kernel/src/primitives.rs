//! A reduction and a write with a notify.

use aicpu_kernel::{Buffer, Launch, NotifyIndex, ReduceOp, Reduction, Result};

aicpu_kernel::entry! {
    /// Passes a running sum from rank to rank.
    pub struct PrefixSum<'a> {
        /// This rank's values, and afterwards the sum of its own and all lower ranks'.
        pub data: Buffer<'a, i32>,
    } => prefix_sum
}

fn prefix_sum(launch: &Launch, args: &PrefixSum) -> Result {
    let (thread, data) = (launch.main(), args.data.bytes());
    if launch.rank() > 0 {
        let previous = launch.channel(launch.rank() - 1)?;
        let sum = Reduction::new(args.data.data_type(), ReduceOp::Sum)?;
        thread.record_peer(previous, NotifyIndex::ACK)?;
        thread.wait_peer(previous, NotifyIndex::DATA)?;
        thread.reduce(data, launch.inbox().slice(0, data.len())?, sum)?;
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
