//! What an A5 sets up on its UB ports: jetties, and segments of memory that peers may access.

use aicpu_runtime::ub::{JettyInfo, JettyOffer, UbHandle};
use aicpu_shared::launch::Range;
use aicpu_shared::wqe::TOKEN_ID_BITS;
use serde::{Deserialize, Serialize};

use super::handle::Device;
use super::holders::Limited;
use crate::{Result, require};

const PAGE_BYTES: u64 = 4096;

/// One of a device's ports.
#[derive(Clone)]
pub struct Port {
    pub device: Device,
    pub index: u32,
    /// The password of this process's jetties and segments on the device.
    pub token_value: u32,
}

/// Anything that has been set up on a port, until this is dropped.
#[derive(Debug)]
pub struct UbObject(Device, UbHandle);

impl Drop for UbObject {
    fn drop(&mut self) {
        self.0.release(|runtime, id| runtime.release_ub(id, self.1));
    }
}

/// A queue pair, whose send ring one of a kernel's threads fills.
pub struct Jetty {
    pub info: JettyInfo,
    own: UbObject,
}

impl Drop for Jetty {
    fn drop(&mut self) {
        self.own.0.count(Limited::Jetties, -1);
    }
}

/// Memory that is registered on a port.
#[derive(Debug)]
pub struct Segment {
    pub offer: SegmentOffer,
    /// The registration, which must go first, and its token.
    _own: [UbObject; 2],
}

/// What a peer needs in order to access a [`Segment`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmentOffer {
    /// The owner's port.
    pub port: u32,
    key: Vec<u8>,
    /// The id as a WQE has it.
    pub token_id: u32,
    pub token_value: u32,
}

impl Port {
    fn own(&self, handle: UbHandle) -> UbObject {
        UbObject(self.device.clone(), handle)
    }

    /// Creates a jetty whose ring has so many `blocks`, or as many as the device allows.
    pub fn jetty(&self, blocks: u32) -> Result<Jetty> {
        let Self { device, index, token_value } = self;
        let info = device.call(|calls, id| calls.create_jetty(id, *index, blocks, *token_value))?;
        device.count(Limited::Jetties, 1);
        Ok(Jetty { own: self.own(info.handle), info })
    }

    /// Opens this end of a connection, and returns the number of its path.
    pub fn import_jetty(&self, own: &JettyOffer, peer: &JettyOffer) -> Result<(UbObject, u32)> {
        let own = (own.path, own.first_packet);
        let (handle, tpn) =
            self.device.call(|calls, id| calls.import_jetty(id, self.index, own, peer))?;
        Ok((self.own(handle), tpn))
    }

    /// Registers a range, together with the rest of the page before it.
    pub fn register(&self, Range { address, len }: Range) -> Result<Segment> {
        let Self { device, index: port, token_value } = self.clone();
        let (token, id) = device.call(|calls, id| calls.allocate_token(id, port))?;
        let (token, before) = (self.own(token), address % PAGE_BYTES);
        let range = (address - before, before + len.max(1));
        let (segment, key) =
            device.call(|calls, id| calls.register_segment(id, token.1, range, token_value))?;
        let offer = SegmentOffer { port, key, token_id: id >> 8, token_value };
        Ok(Segment { offer, _own: [self.own(segment), token] })
    }

    pub fn import_segment(&self, offer: &SegmentOffer) -> Result<UbObject> {
        let SegmentOffer { key, token_id, token_value, .. } = offer;
        require!(token_id >> TOKEN_ID_BITS == 0, "the token id {token_id:#x} does not fit a WQE");
        let handle =
            self.device.call(|calls, id| calls.import_segment(id, self.index, key, *token_value));
        Ok(self.own(handle?))
    }
}
