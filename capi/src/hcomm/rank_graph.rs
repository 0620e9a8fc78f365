//! What joins the ranks: the mesh in a server as layer 0, and the switched network as layer 1.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aicpu_host::{Soc, foreign};

use super::endpoints::{Endpoint, Link, layer_between};
use super::{give_all, resources};
use crate::hccl::{Code, Comm, Handle, Result, communicator, export_hccl, give, present};

/// Values of `CommTopo`.
mod shape {
    pub const CLOS: i32 = 0;
    pub const MESH: i32 = 1;
    pub const A3_SERVER: i32 = 2;
    pub const CUSTOM: i32 = 5;
}

/// A rank is in one instance of each layer.
const INSTANCE: u32 = 0;
const HOMOGENEOUS: i32 = 0;

/// The answers so far, which callers keep pointers to.
#[derive(Default)]
pub struct Answers {
    /// By source and destination.
    links: BTreeMap<[u32; 2], Box<Link>>,
    lists: BTreeSet<Vec<u32>>,
}

/// One layer of a communicator, as its own rank sees it.
struct Layer {
    comm: Arc<Comm>,
    number: u32,
}

impl Layer {
    fn of(comm: Handle, number: u32) -> Result<Self> {
        let comm = communicator(comm)?;
        let last = comm.layout().layers() - 1;
        if number > last {
            return Err(
                Code::Para.because(format!("there is no layer {number}: the last is {last}"))
            );
        }
        Ok(Self { comm, number })
    }

    fn of_instance(comm: Handle, number: u32, instance: u32) -> Result<Self> {
        let layer = Self::of(comm, number)?;
        if instance != INSTANCE {
            return Err(Code::Para
                .because(format!("layer {number} has only instance {INSTANCE}, not {instance}")));
        }
        Ok(layer)
    }

    fn groups(&self) -> Vec<Vec<u32>> {
        self.comm.layout().groups(self.number)
    }

    fn ranks(&self) -> Vec<u32> {
        self.groups()
            .into_iter()
            .find(|group| group.contains(&self.comm.rank()))
            .unwrap_or_default()
    }

    /// `of_a5_server` differs between the layer and its instance.
    fn shape(&self, of_a5_server: i32) -> i32 {
        match (self.number, self.comm.device().soc()) {
            (0, Soc::A3) => shape::A3_SERVER,
            (0, Soc::A5) => of_a5_server,
            (0, _) => shape::MESH,
            _ => shape::CLOS,
        }
    }

    fn endpoints(&self) -> Result<Vec<Endpoint>> {
        Endpoint::all(&self.comm, self.number, self.comm.rank())
    }

    fn give_list(
        &self,
        first: Option<&mut *const u32>,
        count: Option<&mut u32>,
        list: impl FnOnce(&Self) -> Vec<u32>,
    ) -> Result {
        let (first, count) =
            (present("the list's output", first)?, present("the count's output", count)?);
        let (list, lists) = (list(self), &mut resources::of(&self.comm).answers.lock().lists);
        lists.insert(list.clone());
        (*first, *count) =
            (lists.get(&list).expect("it was just put there").as_ptr(), list.len() as u32);
        Ok(())
    }
}

/// The value of an `EndpointAttr`.
fn attribute(comm: &Comm, layer: u32, which: i32) -> Result<u32> {
    const PORTS: i32 = 0;
    const DIE: i32 = 1;
    const LOCATION: i32 = 2;
    /// Not `ENDPOINT_LOC_TYPE_DEVICE`: HCCL numbers this attribute the other way round.
    const ON_DEVICE: u32 = 1;
    let figures = foreign::figures(comm);
    match which {
        PORTS if layer == 0 => Ok(1),
        // Operators share their data out by it, so it follows the model.
        PORTS => Ok((figures.network_gbps / figures.mesh_gbps).round().max(1.0) as u32),
        DIE => Ok(0),
        LOCATION => Ok(ON_DEVICE),
        _ => Err(Code::Para.because(format!("{which} is no EndpointAttr"))),
    }
}

export_hccl! { "hcomm":
    fn HcclRankGraphGetLayers(comm: Handle, layers: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, 0)?.give_list(layers, count, |layer| (0..layer.comm.layout().layers()).collect())
    }

    fn HcclRankGraphGetRanksByLayer(comm: Handle, layer: u32, ranks: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, layer)?.give_list(ranks, count, Layer::ranks)
    }

    fn HcclRankGraphGetRankSizeByLayer(comm: Handle, layer: u32, count: Option<&mut u32>) {
        give(count, || Ok(Layer::of(comm, layer)?.ranks().len() as u32))
    }

    fn HcclRankGraphGetInstSizeListByLayer(comm: Handle, layer: u32, sizes: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, layer)?.give_list(sizes, count, |layer| layer.groups().iter().map(|group| group.len() as u32).collect())
    }

    fn HcclRankGraphGetTopoTypeByLayer(comm: Handle, layer: u32, kind: Option<&mut i32>) {
        // HCCL reads an A5 server's shape from a file, and its operators insist on that.
        give(kind, || Ok(Layer::of(comm, layer)?.shape(shape::CUSTOM)))
    }

    fn HcclRankGraphGetTopoInstsByLayer(comm: Handle, layer: u32, instances: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of(comm, layer)?.give_list(instances, count, |_| vec![INSTANCE])
    }

    fn HcclRankGraphGetTopoType(comm: Handle, layer: u32, instance: u32, kind: Option<&mut i32>) {
        give(kind, || Ok(Layer::of_instance(comm, layer, instance)?.shape(shape::MESH)))
    }

    fn HcclRankGraphGetRanksByTopoInst(comm: Handle, layer: u32, instance: u32, ranks: Option<&mut *const u32>, count: Option<&mut u32>) {
        Layer::of_instance(comm, layer, instance)?.give_list(ranks, count, Layer::ranks)
    }

    fn HcclRankGraphGetLinks(comm: Handle, layer: u32, source: u32, destination: u32, links: Option<&mut *const Link>, count: Option<&mut u32>) {
        let (comm, ranks) = (Layer::of(comm, layer)?.comm, [source, destination]);
        let (links, count) = (present("the links' output", links)?, present("the count's output", count)?);
        if source == destination && comm.device().soc() == Soc::A5 {
            return Err(Code::Para.because(format!("rank {source} has no link to itself")));
        }
        let (link, joined) = (Link::new(&comm, ranks)?, source != destination && layer_between(&comm, ranks)? == layer);
        let mut answers = resources::of(&comm).answers.lock();
        (*links, *count) = (&raw const **answers.links.entry(ranks).or_insert(link.into()), joined.into());
        Ok(())
    }

    fn HcclRankGraphGetEndpointNum(comm: Handle, layer: u32, instance: u32, count: Option<&mut u32>) {
        give(count, || Ok(Layer::of_instance(comm, layer, instance)?.endpoints()?.len() as u32))
    }

    fn HcclRankGraphGetEndpointDesc(comm: Handle, layer: u32, instance: u32, count: Option<&mut u32>, endpoints: *mut Endpoint) {
        let (all, count) = (Layer::of_instance(comm, layer, instance)?.endpoints()?, present("the count", count)?);
        let found = all.len() as u32;
        if found > *count {
            return Err(Code::Para.because(format!("{found} endpoints do not fit in {count}")));
        }
        give_all(endpoints, || Ok(all)).map(|()| *count = found)
    }

    fn HcclRankGraphGetEndpointInfo(comm: Handle, rank: u32, endpoint: Option<&Endpoint>, which: i32, bytes: u32, value: *mut u32) {
        let comm = communicator(comm)?;
        let layer = present("the endpoint", endpoint)?.layer(&comm, rank)?;
        if bytes != 4 {
            return Err(Code::Para.because(format!("an attribute has 4 bytes, not {bytes}")));
        }
        give(value.as_mut(), || attribute(&comm, layer, which))
    }

    fn HcclGetHeterogMode(comm: Handle, mode: Option<&mut i32>) {
        give(mode, || communicator(comm).map(|_| HOMOGENEOUS))
    }
}
