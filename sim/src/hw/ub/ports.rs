//! Each device's ports, and which of them are joined.
//!
//! A device has seven ports for its server's mesh, and one on the switches between servers. In a
//! server of more than eight devices, several neighbours share a port.

use aicpu_shared::LinkType;
use aicpu_shared::wqe::Eid;

use crate::config::{Config, Topology};

pub const PORTS: u32 = 8;
const SWITCHED: u32 = PORTS - 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Port {
    pub device: usize,
    pub index: u32,
}

impl Port {
    /// Its address on the machine that has this id.
    pub fn eid(self, machine: u64) -> Eid {
        let place = (self.device as u64) << 32 | u64::from(self.index);
        Eid((u128::from(machine) << 64 | u128::from(place)).to_be_bytes())
    }

    /// The port that has the address `eid`, if it is one of this machine's.
    pub fn at(eid: Eid, machine: u64, topology: &Topology) -> Option<Self> {
        let place = u128::from_be_bytes(eid.0) as u64;
        let port = Self { device: (place >> 32) as usize, index: place as u32 };
        let exists = port.device < topology.devices() as usize && port.index < PORTS;
        (exists && port.eid(machine) == eid).then_some(port)
    }

    pub fn is_switched(self) -> bool {
        self.index == SWITCHED
    }

    /// The port through which `device` reaches this one, if it has any.
    pub fn reached_from(self, device: usize, config: &Config, topology: &Topology) -> Option<Self> {
        if device == self.device {
            return None;
        }
        if self.is_switched() {
            return (topology.servers() > 1).then_some(Self { device, index: SWITCHED });
        }
        let size = topology.devices_of(topology.server_of(device)).len();
        let towards = |from: usize, to: usize| ((to + size - from) % size - 1) as u32 % SWITCHED;
        // A real A5 has only PCIe and UB, so the CANN back end takes any other link for UB.
        let is_wired = topology.same_server(device, self.device)
            && config.link_of(topology, device, self.device) != LinkType::Pcie
            && towards(self.device, device) == self.index;
        is_wired.then(|| Self { device, index: towards(device, self.device) })
    }
}
