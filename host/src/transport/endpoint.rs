//! One rank's staging buffers, and the transport that it uses for each channel.

use std::collections::BTreeMap;
use std::sync::Arc;

use aicpu_shared::operator::{COMMON_LANE, NETWORK_LANE};
use parking_lot::Mutex;

use super::handles::{ExportedMemory, PeerInfo};
use super::hosted::Hosted;
use super::interface::{Bootstrap, Channel, ChannelKey, HOST_LANE, Staging, Transport};
use super::mapped::Mapped;
use super::ub::Ub;
use crate::control::Hosting;
use crate::device::{Device, Notify, Port, Region};
use crate::{Error, LinkType, Options, Result, Soc, require};

/// Refuses ranks that no transport connects, that share a device, or that have no staging buffer.
pub fn check_peers(peers: &[PeerInfo]) -> Result {
    let place = |peer: &PeerInfo| (peer.machine, peer.physical_id);
    for (rank, peer) in peers.iter().enumerate() {
        require!(peer.staging_bytes > 0, "rank {rank} has a staging buffer of 0 bytes");
        if !(Mapped::can_connect(&peers[0], peer) || peers[0].has_ub() && peer.has_ub()) {
            return Err(Error::Unsupported(format!(
                "ranks 0 and {rank} are on servers that only RoCE joins, which needs the hosted \
                 transport; or on two virtual NPUs, since processes share one only under `aicpu launch`"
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
    /// The transport of every channel that is not over UB.
    usual: Box<dyn Transport>,
    ub: Option<Ub>,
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
        let own =
            Self::over(Box::new(mapped), peers.len(), (device, options), Staging { inbox, outbox });
        // Other chips have no jetties, so a virtual NPU that joins them by UB maps their memory.
        let is_over_ub =
            |&peer: &u32| device.soc() == Soc::A5 && links[peer as usize] == LinkType::Ub;
        let over_ub = Vec::from_iter((0..peers.len() as u32).filter(is_over_ub));
        let ub =
            (!over_ub.is_empty()).then(|| Ub::new((rank, device), peers, &over_ub, &own.staging));
        Ok(Self { ub: ub.transpose()?, ..own })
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
            usual: transport,
            ub: None,
            link_test_targets: Mutex::default(),
            registered: Mutex::default(),
        }
    }

    /// Whether a channel is over UB. Host streams cannot fill a jetty, so theirs never is.
    fn is_over_ub(&self, (peer, lane): ChannelKey) -> bool {
        let is_ub = self.links[peer as usize] == LinkType::Ub || lane == NETWORK_LANE;
        self.ub.is_some() && is_ub && lane != HOST_LANE
    }

    /// The transport of a channel.
    pub fn transport(&self, key: ChannelKey) -> &dyn Transport {
        self.ub.as_ref().filter(|_| self.is_over_ub(key)).map_or(&*self.usual, |ub| ub)
    }

    fn transports(&self) -> impl Iterator<Item = &dyn Transport> {
        std::iter::once(&*self.usual).chain(self.ub.iter().map(|ub| ub as _))
    }

    /// The UB ports on which the rank's threads need jetties, in the order of a kernel's table.
    pub fn ports(&self) -> Vec<Port> {
        self.ub.as_ref().map_or_else(Vec::new, |ub| ub.routes.ports())
    }

    /// Connects these channels, each over its transport.
    pub fn connect(
        &self,
        keys: &[ChannelKey],
        peers: &dyn Bootstrap,
    ) -> Result<BTreeMap<ChannelKey, Arc<dyn Channel>>> {
        let (over_ub, others): (Vec<_>, Vec<_>) =
            keys.iter().partition(|&&key| self.is_over_ub(key));
        let mut channels = BTreeMap::new();
        for (transport, keys) in self.transports().zip([others, over_ub]) {
            channels.extend(keys.iter().copied().zip(transport.connect(&keys, peers)?));
        }
        Ok(channels)
    }

    /// Lets the kernels of `peers` access `region`.
    pub fn export(&self, region: &Region, peers: &[u32]) -> Result<ExportedMemory> {
        let mut exported = ExportedMemory::new(region);
        let mut keys = peers.iter().map(|&peer| (peer, COMMON_LANE));
        keys.try_for_each(|key| self.transport(key).export(region, key, &mut exported))?;
        Ok(exported)
    }

    /// Makes memory that `owner` has [exported](Self::export) usable by this rank's kernel.
    pub fn import(&self, owner: u32, exported: &ExportedMemory) -> Result<Region> {
        self.transport((owner, COMMON_LANE)).import((owner, COMMON_LANE), exported)
    }

    /// The channel ends of all transports, each with its local notifies.
    pub fn ends(&self) -> impl Iterator<Item = (ChannelKey, Vec<Arc<Notify>>)> {
        self.transports().flat_map(|transport| transport.ends())
    }

    /// Runs [`Transport::clear_ends`] on every transport.
    pub fn clear_ends(&self) -> Result<Vec<Arc<Notify>>> {
        let given_up = self.transports().map(|transport| transport.clear_ends());
        Ok(given_up.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Runs [`Transport::reconnect`] on every transport.
    pub fn reconnect(&self, peers: &dyn Bootstrap) -> Result {
        self.transports().try_for_each(|transport| transport.reconnect(peers))
    }

    /// Exports a few bytes for `peer` to write to when it tests the link. A local peer holds them and
    /// frees them after its write. A `remote` peer cannot, so this endpoint keeps them.
    pub fn link_test_target(&self, peer: u32, remote: bool) -> Result<ExportedMemory> {
        let mut target = Region::allocate(&self.device, 4)?;
        if remote {
            // An earlier test may still be running, so its target is never replaced.
            target = self.link_test_targets.lock().entry(peer).or_insert(target).clone();
        }
        let key = self.tested_channel(peer);
        self.transport(key).exported(&target, key)
    }

    /// Whether a write to the [`link_test_target`](Self::link_test_target) of `peer` is lost.
    pub fn link_is_down(&self, peer: u32, target: &ExportedMemory) -> bool {
        self.transport(self.tested_channel(peer)).link_is_down(peer, target)
    }

    /// A channel to `peer` that could lose a record, if there is any.
    fn tested_channel(&self, peer: u32) -> ChannelKey {
        let has_host_channel = self.usual.ends().contains_key(&(peer, HOST_LANE));
        (peer, if has_host_channel { HOST_LANE } else { COMMON_LANE })
    }
}
