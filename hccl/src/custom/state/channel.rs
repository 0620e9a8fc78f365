//! An acquired channel, and the peer's memory that can be accessed through it.

use std::ffi::CStr;

use aicpu_host::custom::{ChannelEnd, Registered};
use aicpu_shared::launch::Range;
use parking_lot::Mutex;

use crate::ffi::{Code, Result};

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

    /// Refuses `bytes` at `address` unless one of the peer's regions contains them all.
    pub fn check_access(&self, address: u64, bytes: u64) -> Result {
        let regions = &self.remote.lock().regions;
        let around = regions.iter().filter_map(|CommMem { range, .. }| {
            let offset = address.checked_sub(range.address)?;
            Some((range.len.checked_sub(offset)?, offset, range.len))
        });
        let sizes = match around.max() {
            Some((room, ..)) if bytes <= room => return Ok(()),
            Some((_, offset, size)) => format!("they start at offset {offset} of {size} bytes"),
            None => {
                let Range { address, len } = regions[0].range;
                format!("the buffer has {len} bytes at {address:#x}")
            }
        };
        let place = "the peer's HCCL buffer or registered memory";
        Err(Code::Para
            .because(format!("{bytes} bytes at {address:#x} are not in {place}: {sizes}")))
    }
}
