//! The `HcclRankGraph*` calls, which describe the topology. Layer 0 is the mesh inside a server,
//! and layer 1 is the switched network between servers.

use std::sync::Arc;

use aicpu_host::{Soc, foreign};

use super::state::links::{Endpoint, Link, are_linked};
use super::state::resources;
use crate::ffi::{Code, Result, ensure, export, non_null, write_out, write_out_array};
use crate::registry::{Comm, HcclComm, communicator};

/// Values of `CommTopo`.
mod topo {
    pub const CLOS: i32 = 0;
    pub const MESH: i32 = 1;
    pub const A3_SERVER: i32 = 2;
    pub const CUSTOM: i32 = 5;
}

/// The id of the only topology instance that a rank sees in each layer.
const INSTANCE: u32 = 0;
const HOMOGENEOUS: i32 = 0;

/// One layer of a communicator, as the calling rank sees it.
struct Layer {
    comm: Arc<Comm>,
    number: u32,
}

impl Layer {
    fn of(comm: HcclComm, number: u32) -> Result<Self> {
        let comm = communicator(comm)?;
        let last = comm.layout().layers() - 1;
        ensure!(number <= last, Para, "there is no layer {number}: the last is {last}");
        Ok(Self { comm, number })
    }

    fn of_instance(comm: HcclComm, number: u32, instance: u32) -> Result<Self> {
        let layer = Self::of(comm, number)?;
        ensure!(instance == INSTANCE, Para, "layer {number} has only instance 0, not {instance}");
        Ok(layer)
    }

    fn groups(&self) -> Vec<Vec<u32>> {
        self.comm.layout().groups(self.number)
    }

    /// The ranks in the calling rank's group.
    fn ranks(&self) -> Vec<u32> {
        let own = self.comm.rank();
        self.groups().into_iter().find(|group| group.contains(&own)).unwrap_or_default()
    }

    /// Returns the `CommTopo`. For an A5 server, a layer and its instance report different values,
    /// so the caller supplies that one.
    fn topo(&self, of_a5_server: i32) -> i32 {
        match (self.number, self.comm.device().soc()) {
            (0, Soc::A3) => topo::A3_SERVER,
            (0, Soc::A5) => of_a5_server,
            (0, _) => topo::MESH,
            _ => topo::CLOS,
        }
    }

    fn endpoints(&self) -> Result<Vec<Endpoint>> {
        Endpoint::all(&self.comm, self.number, self.comm.rank())
    }

    /// Returns a list to the C caller as a pointer and a count. The communicator owns the list.
    fn write_out_list(
        &self,
        first: Option<&mut *const u32>,
        count: Option<&mut u32>,
        list: impl FnOnce(&Self) -> Vec<u32>,
    ) -> Result {
        let first = non_null("the output for the list", first)?;
        let count = non_null("the output for the count", count)?;
        let (list, mut lists) = (list(self), resources::of(&self.comm).lists.lock());
        lists.insert(list.clone());
        *first = lists.get(&list).expect("it was just inserted").as_ptr();
        *count = list.len() as u32;
        Ok(())
    }
}

/// Returns the value of an `EndpointAttr`.
fn attribute(comm: &Comm, layer: u32, which: i32) -> Result<u32> {
    const BW_COEFF: i32 = 0;
    const DIE_ID: i32 = 1;
    const LOCATION: i32 = 2;
    /// This differs from `ENDPOINT_LOC_TYPE_DEVICE`: HCCL swaps the two values for this attribute.
    const ON_DEVICE: u32 = 1;
    let figures = foreign::figures(comm);
    match which {
        BW_COEFF if layer == 0 => Ok(1),
        // Operators split their data between layers by this ratio, so it follows the modelled links.
        BW_COEFF => Ok((figures.network_gbps / figures.mesh_gbps).round().max(1.0) as u32),
        DIE_ID => Ok(0),
        LOCATION => Ok(ON_DEVICE),
        _ => Err(Code::Para.because(format!("{which} is not an EndpointAttr"))),
    }
}

export! { "hcomm":
    fn HcclRankGraphGetLayers(comm: HcclComm, layers: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, 0)?.write_out_list(layers, count, |layer| (0..layer.comm.layout().layers()).collect())
    }

    fn HcclRankGraphGetRanksByLayer(comm: HcclComm, layer: u32, ranks: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, layer)?.write_out_list(ranks, count, Layer::ranks)
    }

    fn HcclRankGraphGetRankSizeByLayer(comm: HcclComm, layer: u32, count: Option<&mut u32>) {
        write_out(count, || Ok(Layer::of(comm, layer)?.ranks().len() as u32))
    }

    fn HcclRankGraphGetInstSizeListByLayer(comm: HcclComm, layer: u32, sizes: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, layer)?.write_out_list(sizes, count, |layer| layer.groups().iter().map(|group| group.len() as u32).collect())
    }

    fn HcclRankGraphGetTopoTypeByLayer(comm: HcclComm, layer: u32, kind: Option<&mut i32>) {
        // HCCL reads an A5 server's topology from a file and reports `CUSTOM`, which its operators require.
        write_out(kind, || Ok(Layer::of(comm, layer)?.topo(topo::CUSTOM)))
    }

    fn HcclRankGraphGetTopoInstsByLayer(comm: HcclComm, layer: u32, instances: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, layer)?.write_out_list(instances, count, |_| vec![INSTANCE])
    }

    fn HcclRankGraphGetTopoType(comm: HcclComm, layer: u32, instance: u32, kind: Option<&mut i32>) {
        write_out(kind, || Ok(Layer::of_instance(comm, layer, instance)?.topo(topo::MESH)))
    }

    fn HcclRankGraphGetRanksByTopoInst(comm: HcclComm, layer: u32, instance: u32, ranks: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of_instance(comm, layer, instance)?.write_out_list(ranks, count, Layer::ranks)
    }

    fn HcclRankGraphGetLinks(comm: HcclComm, layer: u32, source: u32, destination: u32, links: Option<&mut *const Link>, count: Option<&mut u32>) {
        let (comm, ranks) = (Layer::of(comm, layer)?.comm, [source, destination]);
        let (links, count) = (non_null("the output for the links", links)?, non_null("the output for the count", count)?);
        ensure!(source != destination || comm.device().soc() != Soc::A5, Para, "rank {source} has no link to itself");
        let (connected, link) = (are_linked(&comm, layer, ranks)?, Link::new(&comm, layer, ranks)?);
        let mut returned = resources::of(&comm).links.lock();
        (*links, *count) = (&raw const **returned.entry([layer, source, destination]).or_insert(link.into()), connected.into());
        Ok(())
    }

    fn HcclRankGraphGetEndpointNum(comm: HcclComm, layer: u32, instance: u32, count: Option<&mut u32>) {
        write_out(count, || Ok(Layer::of_instance(comm, layer, instance)?.endpoints()?.len() as u32))
    }

    fn HcclRankGraphGetEndpointDesc(comm: HcclComm, layer: u32, instance: u32, count: Option<&mut u32>, endpoints: *mut Endpoint) {
        let (all, count) = (Layer::of_instance(comm, layer, instance)?.endpoints()?, non_null("the count", count)?);
        let found = all.len() as u32;
        ensure!(found <= *count, Para, "{found} endpoints do not fit in {count}");
        write_out_array(endpoints, || Ok(all)).map(|()| *count = found)
    }

    fn HcclRankGraphGetEndpointInfo(comm: HcclComm, rank: u32, endpoint: Option<&Endpoint>, which: i32, bytes: u32, value: *mut u32) {
        let comm = communicator(comm)?;
        let layer = non_null("the endpoint", endpoint)?.layer(&comm, rank)?;
        ensure!(bytes == 4, Para, "an attribute has 4 bytes, not {bytes}");
        write_out(value.as_mut(), || attribute(&comm, layer, which))
    }

    fn HcclGetHeterogMode(comm: HcclComm, mode: Option<&mut i32>) {
        write_out(mode, || communicator(comm).map(|_| HOMOGENEOUS))
    }
}
