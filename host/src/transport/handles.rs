//! What ranks tell each other in order to connect. All of it can pass between processes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::device::{Device, Notify, Region};
use crate::runtime::{DeviceId, MemoryKey, PhysicalId, Pod, ProcessId};
use crate::{Error, Figures, LinkType, Options, Result, Soc};

/// An A2 server has one or two boards of this many devices, numbered by their physical ids.
const BOARD_SLOTS: u32 = 8;

/// Where a rank runs, and the other fixed facts that its peers need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerInfo {
    pub machine: u64,
    pub pod: Option<Pod>,
    pub figures: Option<Figures>,
    pub mesh_is_pcie: bool,
    pub process: ProcessId,
    /// The device, as the rank's own process numbers it.
    pub device: DeviceId,
    pub physical_id: PhysicalId,
    /// Whether the device is on the second board of a server with 16 A2s.
    pub on_second_board: bool,
    pub staging_bytes: u64,
}

impl PeerInfo {
    pub fn new(device: &Device, options: &Options) -> Result<Self> {
        Ok(Self {
            machine: device.info().machine,
            pod: device.info().pod,
            figures: device.info().figures,
            mesh_is_pcie: device.info().mesh_is_pcie,
            process: device.call(|runtime, id| runtime.process_id(id))?,
            device: device.id(),
            physical_id: device.physical_id(),
            on_second_board: is_on_second_board(device),
            staging_bytes: options.staging_bytes,
        })
    }

    pub fn shares_process(&self, other: &Self) -> bool {
        (self.machine, self.process) == (other.machine, other.process)
    }

    /// Between the two boards of a server, only devices in the same slot can map each other.
    pub fn can_map(&self, other: &Self) -> bool {
        let slot = |peer: &Self| peer.physical_id.0 % BOARD_SLOTS;
        self.machine != other.machine
            || self.on_second_board == other.on_second_board
            || slot(self) == slot(other)
    }
}

/// A board is a mesh of HCCS links, and PCIe joins it to the other one. Plug-in cards have no such
/// mesh, and any two of them can map each other.
fn is_on_second_board(device: &Device) -> bool {
    let PhysicalId(own) = device.physical_id();
    let link =
        |flipped| device.call(|runtime, id| runtime.link(id, PhysicalId(own ^ flipped))).ok();
    device.soc() == Soc::A2
        && own & BOARD_SLOTS != 0
        // In a container, the device on the first board may be hidden.
        && link(BOARD_SLOTS).is_none_or(|link| link == LinkType::Pcie)
        && (1..BOARD_SLOTS).any(|flipped| link(flipped) == Some(LinkType::Hccs))
}

/// The error for `what`, which needs a channel between two ranks that cannot map each other.
pub fn unmappable(what: &str, (a, b): (u32, u32)) -> Error {
    Error::Unsupported(format!(
        "{what} needs ranks {} and {} to map each other's memory, but they are in different slots \
         of an A2 server's two boards",
        a.min(b),
        a.max(b)
    ))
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
    pub(super) notifies: Vec<ExportedNotify>,
}
