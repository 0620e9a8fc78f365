//! Writes scattered blocks of one rank's KV cache straight into another rank's.

use aicpu_kernel::{Buffer, Launch, NotifyIndex, Result, Window};

/// The link moves one part of the list while the AICPU writes the WQEs of the next.
const ITEMS_PER_DOORBELL: u64 = 256;
/// The bytes of one item of a list.
const ITEM_BYTES: u64 = 24;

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
    let (main, own) = (launch.main(), args.cache.local().bytes());
    main.wait_peer(channel, NotifyIndex::ACK)?;
    for part in args.list.bytes().chunks(ITEMS_PER_DOORBELL * ITEM_BYTES) {
        main.write_list(channel, theirs, own, part)?;
        launch.dispatch_all()?;
    }
    main.record_peer(channel, NotifyIndex::DATA)
}

fn receive_blocks(launch: &Launch, args: &ReceiveBlocks) -> Result {
    let channel = launch.channel(args.peer)?;
    launch.main().record_peer(channel, NotifyIndex::ACK)?;
    launch.main().wait_peer(channel, NotifyIndex::DATA)
}
