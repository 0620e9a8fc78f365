//! One rank's staging buffers, and the transport that it uses for each peer.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::handles::{ExportedMemory, PeerInfo};
use super::hosted::Hosted;
use super::interface::{Bootstrap, Channel, ChannelKey, Staging, Transport};
use super::mapped::Mapped;
use crate::control::Hosting;
use crate::device::{Device, Notify, Region};
use crate::{Error, LinkType, Options, Result, require};

/// Refuses ranks that no transport connects, that share a device, or that have no staging buffer.
pub fn check_peers(peers: &[PeerInfo]) -> Result {
    let place = |peer: &PeerInfo| (peer.machine, peer.physical_id);
    for (rank, peer) in peers.iter().enumerate() {
        require!(peer.staging_bytes > 0, "rank {rank} has a staging buffer of 0 bytes");
        if !Mapped::can_connect(&peers[0], peer) {
            return Err(Error::Unsupported(format!(
                "ranks 0 and {rank} are on servers that only RoCE or UB joins, which need a NIC's \
                 queues; or on two virtual NPUs, since processes share one only under `aicpu launch`"
            )));
        }
        let other = peers.iter().position(|other| place(other) == place(peer)).unwrap_or(rank);
        require!(
            other == rank,
            "ranks {other} and {rank} are both on device {}",
            peer.physical_id.number()
        );
    }
    Ok(())
}

/// Everything of one rank that its peers may touch. It lives until every rank has gone.
pub struct Endpoint {
    pub device: Device,
    pub options: Options,
    pub staging: Staging,
    /// The link to each rank.
    pub links: Vec<LinkType>,
    transports: Vec<Box<dyn Transport>>,
    /// For each rank, the index of its transport.
    routes: Vec<usize>,
    /// For each remote peer, the memory that its tests of the link write to.
    link_test_targets: Mutex<BTreeMap<u32, Region>>,
    /// The windows, and the memory that C operators have registered, held for the peers' sake.
    pub registered: Mutex<Vec<Region>>,
}

impl Endpoint {
    /// Routes each of `peers`, which have passed [`check_peers`], to a transport, and allocates
    /// the staging buffers.
    pub fn new(
        (rank, device, options): (u32, &Device, &Options),
        peers: &Arc<[PeerInfo]>,
    ) -> Result<Self> {
        let mapped = Mapped::new(device, rank, peers)?;
        let links = Vec::from_iter((0..peers.len() as u32).map(|peer| mapped.link(peer)));
        // Over PCIe the receiver reads, and elsewhere the sender writes. With both kinds of link, a
        // group can stage a send and a receive at the same time, so it needs two buffers.
        let written = links.iter().any(|link| ![LinkType::Pcie, LinkType::OnChip].contains(link));
        let allocate = || Region::allocate(device, options.staging_bytes);
        let inbox = allocate()?;
        let outbox =
            if written && links.contains(&LinkType::Pcie) { allocate()? } else { inbox.clone() };
        Ok(Self::over(Box::new(mapped), peers.len(), (device, options), Staging { inbox, outbox }))
    }

    /// Routes every rank to HCCL's channels, and takes staging buffers of at most the size in
    /// `options` from HCCL's buffer. `servers` has the server of each rank.
    pub fn hosted(
        hosting: &Arc<Hosting>,
        (rank, servers): (u32, &[u32]),
        options: &Options,
    ) -> Result<Self> {
        let device = &hosting.hccl.device;
        let (hosted, mut staging) = Hosted::new(hosting, (rank, servers), options.staging_bytes)?;
        // An A5 has no buffer for a single rank, whose kernel may still want scratch space.
        if staging.inbox.len == 0 {
            require!(servers.len() == 1, "the HCCL buffer of rank {rank} is too small");
            let whole = Region::allocate(device, options.staging_bytes.min(1 << 20))?;
            staging = Staging { inbox: whole.clone(), outbox: whole };
        }
        let options = options.clone().staging_bytes(staging.inbox.len);
        Ok(Self::over(Box::new(hosted), servers.len(), (device, &options), staging))
    }

    fn over(
        transport: Box<dyn Transport>,
        ranks: usize,
        (device, options): (&Device, &Options),
        staging: Staging,
    ) -> Self {
        Self {
            device: device.clone(),
            options: options.clone(),
            staging,
            links: (0..ranks as u32).map(|peer| transport.link(peer)).collect(),
            transports: vec![transport],
            routes: vec![0; ranks],
            link_test_targets: Mutex::default(),
            registered: Mutex::default(),
        }
    }

    /// The transport that reaches `peer`.
    pub fn transport(&self, peer: u32) -> &dyn Transport {
        &*self.transports[self.routes[peer as usize]]
    }

    /// Connects these channels, each over its peer's transport.
    pub fn connect(
        &self,
        keys: &[ChannelKey],
        peers: &dyn Bootstrap,
    ) -> Result<BTreeMap<ChannelKey, Arc<dyn Channel>>> {
        let mut channels = BTreeMap::new();
        for (route, transport) in self.transports.iter().enumerate() {
            let mut keys = keys.to_vec();
            keys.retain(|&(peer, _)| self.routes[peer as usize] == route);
            channels.extend(keys.iter().copied().zip(transport.connect(&keys, peers)?));
        }
        Ok(channels)
    }

    /// Lets `peers` access `region`.
    pub fn export(&self, region: &Region, peers: &[u32]) -> Result<ExportedMemory> {
        let mut exported = ExportedMemory::new(region);
        let export = |&peer| self.transport(peer).export(region, peer, &mut exported);
        peers.iter().try_for_each(export).map(|()| exported)
    }

    /// The channel ends of all transports, each with its local notifies.
    pub fn ends(&self) -> impl Iterator<Item = (ChannelKey, Vec<Arc<Notify>>)> {
        self.transports.iter().flat_map(|transport| transport.ends())
    }

    /// Runs [`Transport::clear_ends`] on every transport.
    pub fn clear_ends(&self) -> Result<Vec<Arc<Notify>>> {
        let given_up = self.transports.iter().map(|transport| transport.clear_ends());
        Ok(given_up.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Runs [`Transport::reconnect`] on every transport.
    pub fn reconnect(&self, peers: &dyn Bootstrap) -> Result {
        self.transports.iter().try_for_each(|transport| transport.reconnect(peers))
    }

    /// Exports a few bytes for `peer` to write to when it tests the link. A local peer holds them and
    /// frees them after its write. A `remote` peer cannot, so this endpoint keeps them.
    pub fn link_test_target(&self, peer: u32, remote: bool) -> Result<ExportedMemory> {
        let mut target = Region::allocate(&self.device, 4)?;
        if remote {
            // An earlier test may still be running, so its target is never replaced.
            target = self.link_test_targets.lock().entry(peer).or_insert(target).clone();
        }
        self.export(&target, &[peer])
    }
}
