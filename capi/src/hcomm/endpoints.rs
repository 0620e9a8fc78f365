//! The links between ranks, and their ends.

use aicpu_host::{LinkType, Soc, foreign};

use super::AbiHeader;
use crate::hccl::{Code, Comm, Result};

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

/// The one layer in which two ranks have a link.
pub fn layer_between(comm: &Comm, ranks: [u32; 2]) -> Result<u32> {
    let [Some(first), Some(second)] = ranks.map(|rank| comm.layout().server(rank)) else {
        let (last, count) = (ranks[0].max(ranks[1]), comm.ranks());
        return Err(Code::Para.because(format!("there is no rank {last} among {count} ranks")));
    };
    Ok((first != second).into())
}

/// Operators for A5 ask for UB, which on hardware needs a NIC's queues. The virtual NPU gives that
/// name to its mapped links too.
pub fn protocol_between(comm: &Comm, ranks: [u32; 2]) -> Result<i32> {
    let (soc, own) = (comm.device().soc(), comm.rank());
    let link = match (layer_between(comm, ranks)?, ranks) {
        (0, [rank, peer] | [peer, rank]) if rank == own => comm.link(peer)?,
        // A device knows only its own links, and servers are built alike.
        (0, _) => match peers_in(comm, 0, own).next() {
            Some(neighbour) => comm.link(neighbour)?,
            None => LinkType::Hccs,
        },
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

fn peers_in(comm: &Comm, layer: u32, rank: u32) -> impl Iterator<Item = u32> {
    (0..comm.ranks())
        .filter(move |&peer| peer != rank && layer_between(comm, [rank, peer]).ok() == Some(layer))
}

/// `EndpointDesc`.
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

    /// One for each protocol that `rank` has links of in `layer`.
    pub fn all(comm: &Comm, layer: u32, rank: u32) -> Result<Vec<Self>> {
        let protocols =
            peers_in(comm, layer, rank).map(|peer| protocol_between(comm, [rank, peer]));
        let protocols = protocols.collect::<Result<std::collections::BTreeSet<_>>>()?;
        protocols.into_iter().map(|protocol| Self::new(comm, layer, rank, protocol)).collect()
    }

    /// The layer in which this is an endpoint of `rank`.
    pub fn layer(&self, comm: &Comm, rank: u32) -> Result<u32> {
        let (layer, name) = (self.address[0] >> 16, |end: &Self| (end.protocol, end.address[0]));
        if Self::all(comm, layer, rank)?.iter().any(|known| name(known) == name(self)) {
            return Ok(layer);
        }
        Err(Code::NotFound.because(format!("rank {rank} has no such endpoint")))
    }
}

/// `CommLink`.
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
    pub fn new(comm: &Comm, ranks: [u32; 2]) -> Result<Self> {
        const MAGIC: u32 = 0x0f0e_0f0f;
        let (layer, protocol) = (layer_between(comm, ranks)?, protocol_between(comm, ranks)?);
        let [source, destination] = ranks.map(|rank| Endpoint::new(comm, layer, rank, protocol));
        let header =
            AbiHeader { version: 1, magic: MAGIC, size: size_of::<Self>() as u32, reserved: 0 };
        // The network's switch is one more hop.
        let hops = 1 + layer as u8;
        Ok(Self { header, endpoints: [source?, destination?], protocol, hops, rest: [0xFF; _] })
    }
}
