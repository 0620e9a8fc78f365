//! What ranks tell each other in order to connect. All of it can pass between processes.

use std::sync::Arc;

use aicpu_shared::control::CHANNEL_NOTIFIES;
use serde::{Deserialize, Serialize};

use crate::device::{Device, Notify, Region};
use crate::runtime::{DeviceId, MemoryKey, PhysicalId, Pod, ProcessId};
use crate::{Figures, Options, Result};

/// Where a rank runs, and the other fixed facts that its peers need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerInfo {
    pub machine: u64,
    pub pod: Option<Pod>,
    pub figures: Option<Figures>,
    pub process: ProcessId,
    /// The device, as the rank's own process numbers it.
    pub device: DeviceId,
    pub physical_id: PhysicalId,
    pub staging_bytes: u64,
}

impl PeerInfo {
    pub fn new(device: &Device, options: &Options) -> Result<Self> {
        Ok(Self {
            machine: device.info().machine,
            pod: device.info().pod,
            figures: device.info().figures,
            process: device.call(|runtime, id| runtime.process_id(id))?,
            device: device.id(),
            physical_id: device.physical_id(),
            staging_bytes: options.staging_bytes,
        })
    }

    pub fn shares_process(&self, other: &Self) -> bool {
        (self.machine, self.process) == (other.machine, other.process)
    }
}

/// A region that its owner lets some peers access, as an IPC memory handle does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportedMemory {
    /// Keeps the memory alive within the owner's process. It does not cross a socket.
    #[serde(skip)]
    pub(super) region: Option<Region>,
    /// The address in the owner's process.
    pub(super) address: u64,
    pub(super) len: u64,
    /// The address and size of the allocation that the region lies in.
    pub(super) allocation: (u64, u64),
    /// The IPC key, if a peer in another process needs one.
    pub(super) key: Option<MemoryKey>,
}

impl ExportedMemory {
    /// Describes `region`, which no peer may access yet.
    pub(super) fn new(region: &Region) -> Self {
        let Region { address, len, .. } = *region;
        let allocation = (region.allocation.address, region.allocation.bytes);
        Self { region: Some(region.clone()), address, len, allocation, key: None }
    }

    /// Whether two regions of the same owner overlap.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |memory: &Self| memory.address.saturating_add(memory.len);
        self.address.max(other.address) < end(self).min(end(other))
    }
}

/// A notify that its owner lets one peer record.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportedNotify {
    /// The notify itself, within the owner's process. It does not cross a socket.
    #[serde(skip)]
    pub notify: Option<Arc<Notify>>,
    pub key: Option<String>,
}

/// One end of a channel, as described to the rank at the other end.
#[derive(Serialize, Deserialize)]
pub struct ConnectInfo {
    pub(super) inbox: ExportedMemory,
    pub(super) outbox: ExportedMemory,
    pub(super) notifies: [ExportedNotify; CHANNEL_NOTIFIES],
}
