//! The calls that set up UB on an A5. On a device they go to HCCP, the service that owns its ports.
//!
//! A port is named by its index in [`UbDevice::ports`]. Everything that these calls create has a
//! [`UbHandle`], which [`release_ub`](UbCalls::release_ub) takes.

#![allow(missing_docs, reason = "fields are named for what they hold")]

use serde::{Deserialize, Serialize};

use crate::error::RuntimeError;
use crate::ids::DeviceId;

type Result<T = ()> = std::result::Result<T, RuntimeError>;

/// How many jetties of the kind that a kernel fills a device can have.
pub const JETTY_LIMIT: u32 = 4096;

/// The 16-byte address of a port.
pub type PortAddress = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UbHandle(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UbDevice {
    /// The address (EID) of each port.
    pub ports: Vec<PortAddress>,
    /// A random token value for this process's segments and jetties. It stays the same while the
    /// device is open.
    pub token_value: u32,
}

/// A transport path from one of this device's ports to one of a peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UbPath {
    pub port: u32,
    /// The index of the peer's port, among those that were asked about.
    pub peer_port: u32,
    pub handle: u64,
}

/// A jetty, which is a queue pair whose send ring a kernel fills.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JettyInfo {
    pub handle: UbHandle,
    /// What a peer imports it by.
    pub key: Vec<u8>,
    /// The three numbers by which a doorbell names it.
    pub id: u32,
    pub die: u32,
    pub function: u32,
    /// The address of its ring, which only kernels can use.
    pub ring: u64,
    /// The ring's size in blocks of 64 bytes, which is a power of two.
    pub blocks: u32,
    /// The most bytes that one WQE moves.
    pub max_len: u32,
}

/// One end of a connection, as described to the other end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JettyOffer {
    /// The key and the token value of a jetty on that end's port.
    pub key: Vec<u8>,
    pub token_value: u32,
    /// That end's [`UbPath::handle`].
    pub path: u64,
    /// The sequence number of its first packet.
    pub first_packet: u32,
}

/// The calls that a back end provides for UB. Like [`Calls`](crate::calls::Calls), it trusts its
/// caller.
pub trait UbCalls {
    /// `rtOpenNetService`, `RaInit` and `RaGetDevEidInfoList`. It comes before the other calls, and
    /// may be repeated. An error says why this process cannot use UB.
    fn open_ub(&self, device: DeviceId) -> Result<UbDevice>;
    /// `RaGetTpInfoListAsync`: the paths from any of this device's ports to any of `peer_ports`.
    fn ub_paths(&self, device: DeviceId, peer_ports: &[PortAddress]) -> Result<Vec<UbPath>>;
    /// `RaCtxQpCreate`, for a ring of `blocks`, or of as many as the device allows.
    fn create_jetty(
        &self,
        device: DeviceId,
        port: u32,
        blocks: u32,
        token_value: u32,
    ) -> Result<JettyInfo>;
    /// `RaCtxQpImport`. It returns the path's number, which the WQEs of any jetty on `port` can
    /// use once the peer has imported too. `own` is this end's path and first packet.
    fn import_jetty(
        &self,
        device: DeviceId,
        port: u32,
        own: (u64, u32),
        peer: &JettyOffer,
    ) -> Result<(UbHandle, u32)>;
    /// `RaCtxTokenIdAlloc`. A WQE has the id without its low eight bits.
    fn allocate_token(&self, device: DeviceId, port: u32) -> Result<(UbHandle, u32)>;
    /// `rtGetDevResAddress`: the address of the register of a notify for device use.
    fn notify_register(&self, device: DeviceId, notify_id: u32) -> Result<u64>;
    /// `RaCtxLmemRegister`, for an address at the start of a 4 KiB page, and a length. It returns
    /// the key by which a peer imports the segment.
    fn register_segment(
        &self,
        device: DeviceId,
        token: UbHandle,
        range: (u64, u64),
        token_value: u32,
    ) -> Result<(UbHandle, Vec<u8>)>;
    /// `RaCtxRmemImport`
    fn import_segment(
        &self,
        device: DeviceId,
        port: u32,
        key: &[u8],
        token_value: u32,
    ) -> Result<UbHandle>;
    /// `RaCtxQpDestroy`, `RaCtxQpUnimport`, `RaCtxTokenIdFree`, `RaCtxLmemUnregister` or
    /// `RaCtxRmemUnimport`. A segment goes before its token.
    fn release_ub(&self, device: DeviceId, handle: UbHandle) -> Result;
}
