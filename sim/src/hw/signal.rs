//! Notifies, count notifies and events, and the addresses of notify registers.

use aicpu_runtime::calls::Side;
use smallvec::SmallVec;

use super::device::{Owner, SignalKey};
use crate::engine::{QueueKey, WaiterKey};

/// Notify registers lie above every address that the process can have.
const REGISTER_SPACE: u64 = 1 << 48;
const MAPPED: u64 = 1 << 50;

/// Anything that one queue sets and another waits for.
pub struct Signal {
    pub owner: Owner,
    pub kind: SignalKind,
    /// A notify's bit, a count notify's counter, or the number of an event's last completed record.
    pub value: u32,
    pub waiters: SmallVec<[QueueKey; 2]>,
}

pub enum SignalKind {
    /// A one-bit notify. A record sets it, and a wait clears it.
    Notify { id: u32, side: Side, exported: bool },
    /// An importer's handle on a notify.
    Imported(SignalKey),
    /// An A5's count notify.
    Count { id: u32 },
    /// An event, which host threads can wait for too.
    Event { records_queued: u32, host_waiters: Vec<WaiterKey> },
}

/// Returns the address that `accessor` writes to record a notify of `owner`. No other device can
/// use that address.
pub fn register_address(accessor: usize, owner: usize, id: u32) -> u64 {
    REGISTER_SPACE | (accessor as u64) << 34 | (owner as u64) << 20 | u64::from(id) << 3
}

/// Returns the address that `accessor` copies to, to record a notify on another server of a
/// super-pod.
pub fn mapped_address(accessor: usize, owner: usize, id: u32) -> u64 {
    register_address(accessor, owner, id) | MAPPED
}

/// Extracts the owner and the notify id from either kind of address.
pub fn split_address(address: u64) -> (usize, u32) {
    ((address >> 20 & 0x3FFF) as usize, (address >> 3 & 0x1_FFFF) as u32)
}

pub fn is_register(address: u64) -> bool {
    address & !MAPPED & !(REGISTER_SPACE - 1) == REGISTER_SPACE
}
