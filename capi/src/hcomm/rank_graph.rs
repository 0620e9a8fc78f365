//! What joins the ranks: one layer, in which every pair has one link.

use std::collections::BTreeMap;

use aicpu_host::{LinkType, Soc};

use super::{AbiHeader, resources};
use crate::hccl::{
    Code, Comm, Handle, Result, communicator, export_hccl, present, unsupported_hccl,
};

/// Values of `CommProtocol`.
pub mod protocol {
    pub const HCCS: i32 = 0;
    pub const PCIE: i32 = 2;
    pub const SIO: i32 = 3;
    pub const UB_CTP: i32 = 4;
    pub const HCCS_ONLY: i32 = 8;
    pub const LAST: i32 = 9;
}

/// The answers so far, by source and destination. Callers keep pointers to them.
pub type Links = BTreeMap<(u32, u32), Box<Link>>;

/// `EndpointDesc`.
#[repr(C)]
pub struct Endpoint {
    protocol: i32,
    address_type: i32,
    address: [u32; 9],
    location_type: i32,
    rest: [u8; 112],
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
    fn new(protocol: i32, ranks: [u32; 2]) -> Self {
        const MAGIC: u32 = 0x0f0e_0f0f;
        const ADDRESS_IS_ID: i32 = 2;
        const ON_DEVICE: i32 = 0;
        let endpoint = |rank| Endpoint {
            protocol,
            address_type: ADDRESS_IS_ID,
            address: [rank, 0, 0, 0, 0, 0, 0, 0, 0],
            location_type: ON_DEVICE,
            rest: [0xFF; _],
        };
        let header =
            AbiHeader { version: 1, magic: MAGIC, size: size_of::<Self>() as u32, reserved: 0 };
        Self { header, endpoints: ranks.map(endpoint), protocol, hops: 1, rest: [0xFF; _] }
    }
}

/// Operators for A5 ask for UB, which on hardware needs a NIC's queues. The virtual NPU gives its
/// mapped link that name.
fn protocol_to(comm: &Comm, peer: u32) -> Result<i32> {
    Ok(match comm.link(peer)? {
        _ if comm.device().soc() == Soc::A5 => protocol::UB_CTP,
        LinkType::Pcie => protocol::PCIE,
        LinkType::Sio => protocol::SIO,
        _ => protocol::HCCS,
    })
}

export_hccl! { "hcomm":
    fn HcclRankGraphGetLinks(comm: Handle, layer: u32, source: u32, destination: u32, links: Option<&mut *const Link>, count: Option<&mut u32>) {
        let comm = communicator(comm)?;
        let (links, count) = (present("the links' output", links)?, present("the count's output", count)?);
        if layer != 0 || source.max(destination) >= comm.ranks() {
            let ranks = comm.ranks();
            return Err(Code::Para.because(format!("layer {layer} has no ranks {source} and {destination}: there is layer 0, with {ranks}")));
        }
        let protocol = protocol_to(&comm, if destination == comm.rank() { source } else { destination })?;
        let mut known = resources::of(&comm).links.lock();
        let link = known.entry((source, destination)).or_insert_with(|| Box::new(Link::new(protocol, [source, destination])));
        (*links, *count) = (&raw const **link, (source != destination).into());
        Ok(())
    }
}

unsupported_hccl! { "hcomm":
    HcclGetHeterogMode HcclRankGraphGetEndpointDesc HcclRankGraphGetEndpointInfo
    HcclRankGraphGetEndpointNum HcclRankGraphGetInstSizeListByLayer HcclRankGraphGetLayers
    HcclRankGraphGetRankSizeByLayer HcclRankGraphGetRanksByLayer HcclRankGraphGetRanksByTopoInst
    HcclRankGraphGetTopoInstsByLayer HcclRankGraphGetTopoType HcclRankGraphGetTopoTypeByLayer
}
