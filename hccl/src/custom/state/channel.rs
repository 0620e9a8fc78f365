//! An acquired channel, and the peer's memory that can be accessed through it.

use std::ffi::CStr;

use aicpu_host::custom::{ChannelEnd, Registered};
use aicpu_shared::launch::Range;
use parking_lot::Mutex;

const STAGING_TAG: &CStr = c"HcclBuffer";
/// Values of `CommMemType`.
pub const ON_DEVICE: i32 = 0;
pub const ON_HOST: i32 = 1;

/// `CommMem`: a range of memory, and whether it is on a device or on the host.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CommMem {
    pub kind: i32,
    pub range: Range,
}

pub struct Channel {
    pub end: ChannelEnd,
    pub remote: Mutex<RemoteMemory>,
}

/// The arrays that `HcclChannelGetRemoteMems` returns. The peer's staging buffer comes first, and
/// its registered memory follows.
pub struct RemoteMemory {
    pub regions: Vec<CommMem>,
    /// The address of each region's tag. `registered` keeps those C strings alive.
    pub tags: Vec<usize>,
    pub registered: Vec<Registered>,
}

impl Channel {
    pub fn new(end: ChannelEnd) -> Self {
        let regions = vec![CommMem { kind: ON_DEVICE, range: end.peer_staging() }];
        let tags = vec![STAGING_TAG.as_ptr() as usize];
        Self { end, remote: Mutex::new(RemoteMemory { regions, tags, registered: Vec::new() }) }
    }

    /// Whether one of the peer's regions contains all `bytes` at `address`.
    pub fn can_access(&self, address: u64, bytes: u64) -> bool {
        self.remote.lock().regions.iter().any(|CommMem { range, .. }| {
            let offset = address.wrapping_sub(range.address);
            offset <= range.len && bytes <= range.len - offset
        })
    }
}
