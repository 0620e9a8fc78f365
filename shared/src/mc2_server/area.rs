//! The offsets in the message area, which starts the workspace of an MC2 context.

use super::message::Extension;

/// The client rounds the workspace's address up to this.
pub const ALIGNMENT: u64 = 512;
/// The number of messages in a ring. A ring does not wrap, and its last message is a Finalize.
pub const SLOTS: u32 = 64;
/// The most queues of a BatchWrite, each of which has a ring.
pub const MAX_QUEUES: u32 = 40;
/// The most communicators that one kernel uses.
pub const MAX_GROUPS: usize = 3;
/// The bytes that the client expects to be zero when it starts.
pub const CLEARED_BYTES: u64 = extension(SLOTS);
/// The server's table of `u32` with `table[t] == t`, which follows all that the client uses.
pub const TURN_TABLE: u64 = 0x18_7FC0;

const COMMITS: u64 = 0x4008;

/// The message with this `number`, which is `SLOTS * queue + slot`.
pub const fn message(number: u32) -> u64 {
    64 * number as u64
}

/// The `u64` count of the turns that the client has committed of the message in `slot`.
pub const fn commit(slot: u32) -> u64 {
    COMMITS + message(slot)
}

/// The `u64` count of its turns that have finished.
pub const fn finish(slot: u32) -> u64 {
    0x5008 + message(slot)
}

/// Its [`Extension`].
pub const fn extension(slot: u32) -> u64 {
    0x10_6000 + size_of::<Extension>() as u64 * slot as u64
}

/// The slot whose commit count is at the address `counter`, if `table` is a server's turn table.
pub fn slot_of_commit(counter: u64, table: u64) -> Option<u32> {
    let offset = counter.checked_sub(table.checked_sub(TURN_TABLE)?)?;
    (0..SLOTS).find(|&slot| commit(slot) == offset)
}
