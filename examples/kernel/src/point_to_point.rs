//! A send and a receive of our own, in which the receiver reads the sender's outbox.

use aicpu_kernel::{Buffer, Launch, NotifyIndex, Result};

aicpu_kernel::entry! {
    /// One end of a message of any length.
    pub struct Message<'a> {
        /// What is sent, or where it arrives.
        pub data: Buffer<'a, f32>,
        /// The rank at the other end.
        pub peer: u32,
        /// Whether this rank is the sender.
        pub sending: bool,
    } => message
}

fn message(launch: &Launch, args: &Message) -> Result {
    let (thread, peer) = (launch.main(), launch.channel(args.peer)?);
    // Both ends must split the message into the same chunks.
    for piece in args.data.bytes().chunks(launch.outbox().len().min(peer.outbox().len())) {
        if args.sending {
            thread.copy(launch.outbox().slice(0, piece.len())?, piece)?;
            thread.record_peer(peer, NotifyIndex::ACK)?;
            thread.wait_peer(peer, NotifyIndex::DATA)?;
        } else {
            thread.wait_peer(peer, NotifyIndex::ACK)?;
            thread.read(peer, piece, peer.outbox().slice(0, piece.len())?)?;
            thread.record_peer(peer, NotifyIndex::DATA)?;
        }
    }
    Ok(())
}
