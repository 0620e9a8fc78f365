//! Writes scattered blocks of one rank's KV cache straight into another rank's.

use aicpu_kernel::{Buffer, Launch, NotifyIndex, Result, Window};

/// A transfer takes far longer to start than to move one block, so many must be under way at once.
pub const HELPERS: usize = 31;
/// The bytes of one item of a list.
const ITEM_BYTES: u64 = 24;
const START: NotifyIndex = NotifyIndex(0);

aicpu_kernel::entry! {
    /// Sends the listed blocks, once the peer is ready for them.
    pub struct SendBlocks<'a> {
        /// Every rank's cache.
        pub cache: Window<'a, u32>,
        /// For each block: its offset in the peer's cache, its offset in this one, and its length.
        pub list: Buffer<'a, u64>,
        /// The rank that receives.
        pub peer: u32,
    } => send_blocks
}

aicpu_kernel::entry! {
    /// Lets the peer write, and waits until it has.
    pub struct ReceiveBlocks {
        /// The rank that sends.
        pub peer: u32,
    } => receive_blocks
}

fn send_blocks(launch: &Launch, args: &SendBlocks) -> Result {
    let (channel, theirs) = (launch.channel(args.peer)?, args.cache.remote(args.peer)?);
    let (own, list) = (args.cache.local().bytes(), args.list.bytes());
    let share = (list.len() / ITEM_BYTES).div_ceil(HELPERS as u64) * ITEM_BYTES;
    let thread = |number| if number == 0 { Ok(launch.main()) } else { launch.helper(number) };
    launch.main().wait_peer(channel, NotifyIndex::ACK)?;
    // The threads form a binary tree, in which each starts its children and later waits for them.
    for number in 1..=HELPERS {
        let helper = thread(number)?;
        thread(number / 2)?.record(helper, START)?;
        helper.wait(START)?;
    }
    for (number, part) in (1..).zip(list.chunks(share)) {
        thread(number)?.write_list(channel, theirs, own, part)?;
        thread(number)?.fence(channel)?;
        launch.dispatch_all()?;
    }
    for number in (1..=HELPERS).rev() {
        let (parent, done) = (thread(number / 2)?, NotifyIndex(1 + number as u32 % 2));
        thread(number)?.record(parent, done)?;
        parent.wait(done)?;
    }
    launch.main().record_peer(channel, NotifyIndex::DATA)
}

fn receive_blocks(launch: &Launch, args: &ReceiveBlocks) -> Result {
    let channel = launch.channel(args.peer)?;
    launch.main().record_peer(channel, NotifyIndex::ACK)?;
    launch.main().wait_peer(channel, NotifyIndex::DATA)
}
