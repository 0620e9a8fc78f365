//! The links between ranks and their endpoints, in the form that the rank graph calls return.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use aicpu_host::{LinkType, Soc, foreign};

use crate::custom::abi::AbiHeader;
use crate::ffi::{Code, Result, ensure};
use crate::registry::Comm;

/// Values of `CommProtocol`.
pub mod protocol {
    pub const HCCS: i32 = 0;
    pub const ROCE: i32 = 1;
    pub const PCIE: i32 = 2;
    pub const SIO: i32 = 3;
    pub const UB_CTP: i32 = 4;
    pub const HCCS_ONLY: i32 = 8;
    pub const LAST: i32 = 9;
}

/// Returns the layers in which two ranks have a link. Layer 1 joins the servers, and on A3 and A5
/// its switches also join the devices of one server.
pub fn layers_between(comm: &Comm, ranks: [u32; 2]) -> Result<RangeInclusive<u32>> {
    let [Some(first), Some(second)] = ranks.map(|rank| comm.layout().server(rank)) else {
        let (last, count) = (ranks[0].max(ranks[1]), comm.ranks());
        return Err(Code::Para.because(format!("there is no rank {last} among {count} ranks")));
    };
    let lowest = (first != second).into();
    Ok(lowest..=if comm.device().soc() == Soc::A2 { lowest } else { comm.layout().layers() - 1 })
}

/// Returns the `CommProtocol` of the link between two ranks in `layer`.
///
/// Operators for A5 ask for UB. So that they run on every virtual A5, its mapped links are reported
/// as UB too.
pub fn protocol_in(comm: &Comm, layer: u32, ranks: [u32; 2]) -> Result<i32> {
    let (soc, own) = (comm.device().soc(), comm.rank());
    let link = match (layer, ranks) {
        (0, [rank, peer] | [peer, rank]) if rank == own => comm.link(peer)?,
        // A device knows only its own links, so assume that those of other devices are the same.
        (0, _) => {
            peers_in(comm, 0, own).next().map_or(Ok(LinkType::Hccs), |peer| comm.link(peer))?
        }
        _ => soc.network(),
    };
    Ok(match link {
        _ if soc == Soc::A5 => protocol::UB_CTP,
        LinkType::Roce => protocol::ROCE,
        LinkType::Pcie => protocol::PCIE,
        LinkType::Sio => protocol::SIO,
        _ => protocol::HCCS,
    })
}

/// Whether two ranks have a link in `layer`.
pub fn are_linked(comm: &Comm, layer: u32, ranks: [u32; 2]) -> Result<bool> {
    Ok(layers_between(comm, ranks)?.contains(&layer) && ranks[0] != ranks[1])
}

fn peers_in(comm: &Comm, layer: u32, rank: u32) -> impl Iterator<Item = u32> {
    (0..comm.ranks()).filter(move |&peer| are_linked(comm, layer, [rank, peer]).unwrap_or(false))
}

/// `EndpointDesc`: one end of a link.
#[repr(C)]
pub struct Endpoint {
    protocol: i32,
    address_type: i32,
    address: [u32; 9],
    location_type: i32,
    physical_id: u32,
    id_in_pod: u32,
    server: u32,
    pod: u32,
    rest: [u8; 96],
}

impl Endpoint {
    fn new(comm: &Comm, layer: u32, rank: u32, protocol: i32) -> Result<Self> {
        const ADDRESS_IS_ID: i32 = 2;
        const ON_DEVICE: i32 = 0;
        let (physical_id, pod) = foreign::location(comm, rank)?;
        Ok(Self {
            protocol,
            address_type: ADDRESS_IS_ID,
            address: [layer << 16 | rank, 0, 0, 0, 0, 0, 0, 0, 0],
            location_type: ON_DEVICE,
            physical_id: physical_id.0,
            id_in_pod: pod.map_or(u32::MAX, |pod| pod.device),
            server: comm.layout().server(rank).unwrap_or(0),
            pod: 0,
            rest: [0xFF; _],
        })
    }

    /// Returns the endpoints of `rank` in `layer`, one for each protocol that its links there use.
    pub fn all(comm: &Comm, layer: u32, rank: u32) -> Result<Vec<Self>> {
        let protocols =
            peers_in(comm, layer, rank).map(|peer| protocol_in(comm, layer, [rank, peer]));
        let protocols = protocols.collect::<Result<BTreeSet<_>>>()?;
        protocols.into_iter().map(|protocol| Self::new(comm, layer, rank, protocol)).collect()
    }

    /// Returns this endpoint's layer, after checking that it belongs to `rank`.
    pub fn layer(&self, comm: &Comm, rank: u32) -> Result<u32> {
        let (layer, name) = (self.address[0] >> 16, |end: &Self| (end.protocol, end.address[0]));
        let found = Self::all(comm, layer, rank)?.iter().any(|known| name(known) == name(self));
        ensure!(found, NotFound, "rank {rank} has no such endpoint");
        Ok(layer)
    }
}

/// `CommLink`: the link from one rank to another.
#[repr(C)]
pub struct Link {
    header: AbiHeader,
    endpoints: [Endpoint; 2],
    protocol: i32,
    hops: u8,
    rest: [u8; 123],
}
const _: () = assert!(size_of::<Link>() == 464);

impl Link {
    pub fn new(comm: &Comm, layer: u32, ranks: [u32; 2]) -> Result<Self> {
        const MAGIC: u32 = 0x0f0e_0f0f;
        let protocol = protocol_in(comm, layer, ranks)?;
        let [source, destination] = ranks.map(|rank| Endpoint::new(comm, layer, rank, protocol));
        let header =
            AbiHeader { version: 1, magic: MAGIC, size: size_of::<Self>() as u32, reserved: 0 };
        // In layer 1, the network's switch adds a hop.
        let hops = 1 + layer as u8;
        Ok(Self { header, endpoints: [source?, destination?], protocol, hops, rest: [0xFF; _] })
    }
}
