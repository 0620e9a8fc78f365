//! What ranks tell each other in order to connect. All of it can pass between processes.

use std::sync::Arc;

use aicpu_runtime::ub::{JettyOffer, PortAddress};
use aicpu_shared::launch::Range;
use serde::{Deserialize, Serialize};

use crate::device::{Device, Notify, Region, SegmentOffer};
use crate::runtime::{DeviceId, MemoryKey, PhysicalId, Pod, ProcessId};
use crate::{Error, Figures, LinkType, Options, Result, Soc, require};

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
    /// The addresses of an A5's UB ports, or why the rank cannot use them. Other chips have none.
    pub ub_ports: std::result::Result<Vec<PortAddress>, String>,
}

/// Opens an A5's UB and returns its ports, or says why this process cannot use it.
pub fn ub_ports(device: &Device) -> std::result::Result<Vec<PortAddress>, String> {
    if device.soc() != Soc::A5 {
        return Ok(Vec::new());
    }
    device.call(|calls, id| calls.open_ub(id)).map(|ub| ub.ports).map_err(|error| error.to_string())
}

impl PeerInfo {
    /// Describes a rank on the native transport.
    pub fn new(device: &Device, options: &Options) -> Result<Self> {
        Ok(Self { ub_ports: ub_ports(device), ..Self::without_ub(device, options)? })
    }

    /// Describes a rank that leaves UB to HCCL.
    pub fn without_ub(device: &Device, options: &Options) -> Result<Self> {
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
            ub_ports: Ok(Vec::new()),
        })
    }

    /// Whether its chip has UB, whether or not the rank can use that.
    pub fn has_ub(&self) -> bool {
        self.ub_ports != Ok(Vec::new())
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
    /// Its segment on each UB port that leads to a peer.
    pub(super) segments: Vec<SegmentOffer>,
}

impl ExportedMemory {
    /// Describes `region`, which no peer may access yet.
    pub(super) fn new(region: &Region) -> Self {
        let Region { address, len, .. } = *region;
        let allocation = (region.allocation.address, region.allocation.bytes);
        Self {
            region: Some(region.clone()),
            address,
            len,
            allocation,
            key: None,
            segments: Vec::new(),
        }
    }

    /// The memory at the addresses of its `owner`, if it lies inside its allocation.
    pub(super) fn range(&self, owner: u32) -> Result<Range> {
        let Self { address, len, allocation: (start, bytes), .. } = *self;
        require!(
            start.checked_add(bytes).is_some()
                && Range { address: start, len: bytes }.holds(address, len),
            "rank {owner} offers memory that is not inside its allocation"
        );
        Ok(Range { address, len })
    }
}

pub fn not_exported(owner: u32) -> Error {
    Error::Invalid(format!("rank {owner} offers something that it has not exported"))
}

/// A notify that its owner lets one peer record.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportedNotify {
    /// The notify itself, within the owner's process. It does not cross a socket.
    #[serde(skip)]
    pub notify: Option<Arc<Notify>>,
    pub key: Option<String>,
}

/// What a rank that connects a channel asks of the other end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectRequest {
    /// The number of notifies at each end.
    pub notifies: usize,
    /// Over UB, the asking rank's end of the connection.
    pub(super) jetty: Option<JettyOffer>,
}

/// One end of a channel, as described to the rank at the other end.
#[derive(Serialize, Deserialize)]
pub struct ConnectInfo {
    pub(super) inbox: ExportedMemory,
    pub(super) outbox: ExportedMemory,
    pub(super) notifies: Vec<ExportedNotify>,
    /// Over UB, this takes the place of `notifies`.
    pub(super) ub: Option<UbEnd>,
}

/// The rest of one end of a channel over UB.
#[derive(Serialize, Deserialize)]
pub struct UbEnd {
    pub jetty: JettyOffer,
    /// The address of each notify's register, and the segment around it.
    pub notifies: Vec<(u64, SegmentOffer)>,
    /// Eight bytes that never change.
    pub constant: ExportedMemory,
}
