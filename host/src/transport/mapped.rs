//! The transport over mapped memory: HCCS, SIO and PCIe. A rank maps its peer's staging buffers and
//! notifies, through peer access within a process and through IPC keys between processes.
//!
//! A rank's end of a channel is created when either rank first asks for it, so connecting never
//! waits for the peer to call. An absent peer then shows as a notify that nobody records.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor};
use aicpu_shared::launch::{Grant, Range};
use aicpu_shared::operator::NETWORK_LANE;
use parking_lot::Mutex;

use super::descriptor::{self, AddedNotifies};
use super::handles::{
    ConnectInfo, ConnectRequest, ExportedMemory, ExportedNotify, PeerInfo, not_exported, unmappable,
};
use super::import::Import;
use super::interface::{Bootstrap, Channel, ChannelKey, HOST_LANE, Staging, Transport};
use crate::device::{Device, HostTask, Notify, Origin, RawStream, Region};
use crate::runtime::{Importer, MemoryKey, RuntimeError, Side, StreamTask, code};
use crate::{Error, LinkType, Result, Soc, Timeout, require};

/// A test copy that takes longer than this has been lost.
const LINK_TEST_LIMIT: Duration = Duration::from_secs(1);

pub struct Mapped {
    device: Device,
    rank: u32,
    peers: Arc<[PeerInfo]>,
    /// The link to each rank.
    links: Vec<LinkType>,
    /// The notifies at this rank's end of each channel.
    ends: Mutex<BTreeMap<ChannelKey, Vec<Arc<Notify>>>>,
    /// The notifies of the channels that this rank has connected, which resuming may replace.
    connected: Mutex<BTreeMap<ChannelKey, Weak<Mutex<Notifies>>>>,
}

/// The notifies at both ends of a channel, as one of its ranks names them.
#[derive(Clone, Default)]
struct Notifies {
    local: Vec<Arc<Notify>>,
    remote: Vec<Arc<Notify>>,
}

impl Mapped {
    pub fn new(device: &Device, rank: u32, peers: &Arc<[PeerInfo]>) -> Result<Self> {
        let link = |peer: &PeerInfo| match peer.physical_id {
            _ if peer.machine != device.info().machine => Ok(device.soc().network()),
            other if other == device.physical_id() => Ok(LinkType::OnChip),
            other => device.call(|runtime, id| runtime.link(id, other)),
        };
        let links = peers.iter().map(link).collect::<Result<_>>()?;
        let (device, peers) = (device.clone(), peers.clone());
        Ok(Self { device, rank, peers, links, ends: Mutex::default(), connected: Mutex::default() })
    }

    /// Whether two ranks can map each other's memory: they share a server or a super-pod.
    pub fn can_connect(a: &PeerInfo, b: &PeerInfo) -> bool {
        a.machine == b.machine || a.pod.zip(b.pod).is_some_and(|(a, b)| a.id == b.id)
    }

    /// `peer`, if it is on this rank's server.
    fn on_server(&self, peer: u32) -> Option<&PeerInfo> {
        Some(&self.peers[peer as usize]).filter(|peer| peer.machine == self.device.info().machine)
    }

    /// How the driver's allow-lists name `peer`. It is `None` within this process, which needs
    /// none.
    fn importer(&self, peer: u32) -> Option<Importer> {
        let (own, peer) = (&self.peers[self.rank as usize], &self.peers[peer as usize]);
        let pod_device = peer.pod.filter(|_| peer.machine != own.machine).map(|pod| pod.device);
        (!peer.shares_process(own)).then_some(Importer { process: peer.process, pod_device })
    }

    /// Peer access is needed only within a server. Between servers the allow-lists are enough.
    fn enable_peer_access(&self, peer: u32) -> Result {
        self.on_server(peer).map_or(Ok(()), |peer| self.device.enable_peer(peer.physical_id))
    }

    /// The first `count` notifies at this end of a channel. Those that do not exist are created.
    fn local_notifies(
        &self,
        key @ (_, lane): ChannelKey,
        count: usize,
    ) -> Result<Vec<Arc<Notify>>> {
        let mut ends = self.ends.lock();
        let missing = ends.get(&key).map_or(0, Vec::len)..count;
        let new = missing.map(|_| Notify::create(&self.device, side_of(lane), true));
        let new = new.collect::<Result<Vec<_>>>()?;
        let end = ends.entry(key).or_default();
        end.extend(new);
        Ok(end[..count].to_vec())
    }

    fn open(&self, key @ (peer, lane): ChannelKey, peers: &dyn Bootstrap) -> Result<MappedChannel> {
        self.enable_peer_access(peer)?;
        let far = peers.accept(peer, (self.rank, lane), request(CHANNEL_NOTIFIES))?;
        if let Some(peer) = self.on_server(peer) {
            self.device.wait_for_peer_access(peer.physical_id)?;
        }
        let import = |memory| self.import(key, memory);
        let peer_staging = Staging { inbox: import(&far.inbox)?, outbox: import(&far.outbox)? };
        let notifies = Arc::new(Mutex::new(Notifies::default()));
        self.pair_up(key, &mut notifies.lock(), far, CHANNEL_NOTIFIES)?;
        self.connected.lock().insert(key, Arc::downgrade(&notifies));
        let (device, rank, link) = (self.device.clone(), self.rank, self.link(peer));
        Ok(MappedChannel {
            device,
            rank,
            key,
            link,
            notifies,
            peer_staging,
            added: AddedNotifies::default(),
        })
    }

    /// Pairs this end's first `count` notifies with those of the end that `far` describes, where
    /// `paired` does not have them yet.
    fn pair_up(
        &self,
        key @ (peer, lane): ChannelKey,
        paired: &mut Notifies,
        far: ConnectInfo,
        count: usize,
    ) -> Result {
        let offered = far.notifies.len();
        require!(offered == count, "rank {peer} offers {offered} notifies instead of {count}");
        // Within a process, an A5's kernel records a neighbour's notify through its owner's handle.
        let (side, near) = (side_of(lane), self.on_server(peer).is_some());
        let uses_handle = near && side == Side::Device && self.device.soc() == Soc::A5;
        let import = |ExportedNotify { notify, key }| match notify {
            Some(notify) if uses_handle => Ok(notify),
            _ => {
                Notify::import(&self.device, &key.ok_or_else(|| not_exported(peer))?, side, notify)
            }
        };
        let new = far.notifies.into_iter().skip(paired.remote.len()).map(import);
        let new = new.collect::<Result<Vec<_>>>()?;
        paired.local = self.local_notifies(key, count)?;
        paired.remote.extend(new);
        Ok(())
    }

    /// Maps memory that `owner` has exported.
    fn map(&self, owner: u32, exported: &ExportedMemory) -> Result<Region> {
        let (Range { address, len }, (start, bytes)) =
            (exported.range(owner)?, exported.allocation);
        let device = &self.device;
        if self.importer(owner).is_none() {
            if device.soc() == Soc::A5 && owner != self.rank {
                let owners = self.peers[owner as usize].device;
                device.call(|runtime, id| runtime.map_for_peer(owners, start, bytes, id))?;
            }
            let borrowed = || Region::borrowed(device, address, len);
            return Ok(exported.region.clone().unwrap_or_else(borrowed));
        }
        let MemoryKey { key, offset } = exported.key.as_ref().ok_or_else(|| not_exported(owner))?;
        let process = self.peers[self.rank as usize].process;
        let import = Import::new(device, process, key, exported.region.as_ref())?;
        let first =
            import.address.checked_add(*offset).filter(|first| first.checked_add(bytes).is_some());
        let Some(first) = first else {
            return Err(Error::Invalid(format!(
                "rank {owner} offers memory that is not inside its export"
            )));
        };
        let whole = Range { address: first, len: bytes };
        Ok(Region::new(device, whole, Origin::Imported(Box::new(import), Grant::NONE))
            .chunk(address - start, len))
    }

    /// Asks the peer for `count` notifies, and pairs them up.
    fn extend(
        &self,
        key @ (peer, lane): ChannelKey,
        paired: &mut Notifies,
        count: usize,
        peers: &dyn Bootstrap,
    ) -> Result {
        let far = peers.accept(peer, (self.rank, lane), request(count));
        far.and_then(|far| self.pair_up(key, paired, far, count))
            .map_err(|error| peers.root_cause(peer, error))
    }
}

impl Transport for Mapped {
    fn link(&self, peer: u32) -> LinkType {
        self.links[peer as usize]
    }

    fn accept(
        &self,
        key @ (peer, _): ChannelKey,
        request: ConnectRequest,
        staging: &Staging,
    ) -> Result<ConnectInfo> {
        self.enable_peer_access(peer)?;
        let notifies = self.local_notifies(key, request.notifies)?.into_iter().map(|notify| {
            if let Some(importer) = self.importer(peer) {
                self.device
                    .call(|runtime, id| runtime.allow_notify(id, notify.handle, importer))?;
            }
            Ok(ExportedNotify { key: notify.key.clone(), notify: Some(notify) })
        });
        let (inbox, outbox) =
            (self.exported(&staging.inbox, key)?, self.exported(&staging.outbox, key)?);
        Ok(ConnectInfo { inbox, outbox, notifies: notifies.collect::<Result<_>>()?, ub: None })
    }

    fn connect(&self, keys: &[ChannelKey], peers: &dyn Bootstrap) -> Result<Vec<Arc<dyn Channel>>> {
        let can_map = |peer| self.peers[self.rank as usize].can_map(&self.peers[peer as usize]);
        if let Some(&(peer, _)) = keys.iter().find(|&&(peer, _)| !can_map(peer)) {
            return Err(unmappable("the operation", (self.rank, peer)));
        }
        let own = &self.peers[self.rank as usize];
        if let Some((peer, _)) =
            keys.iter().find(|key| !Self::can_connect(own, &self.peers[key.0 as usize]))
        {
            return Err(Error::Unsupported(format!(
                "a host stream cannot reach rank {peer}: only a kernel can use UB between servers"
            )));
        }
        let open = |&key| self.open(key, peers).map_err(|error| peers.root_cause(key.0, error));
        keys.iter().map(|key| Ok(Arc::new(open(key)?) as _)).collect()
    }

    fn add_notifies(&self, key: ChannelKey, count: usize, peers: &dyn Bootstrap) -> Result<bool> {
        let notifies = self.connected.lock().get(&key).and_then(Weak::upgrade);
        let notifies = notifies.expect("the channel is connected");
        // The peer's answer may take time, during which no lock is held.
        let mut paired = notifies.lock().clone();
        let is_short = paired.local.len() < count;
        if is_short {
            self.extend(key, &mut paired, count, peers)?;
            *notifies.lock() = paired;
        }
        Ok(is_short)
    }

    fn export(
        &self,
        region: &Region,
        (peer, _): ChannelKey,
        exported: &mut ExportedMemory,
    ) -> Result {
        if let Some(importer) = self.importer(peer) {
            exported.key = Some(region.allocation.export_to(importer)?);
        }
        Ok(())
    }

    fn import(&self, (owner, lane): ChannelKey, exported: &ExportedMemory) -> Result<Region> {
        let region = self.map(owner, exported)?;
        let offset = if lane == NETWORK_LANE { self.device.info().switch_offset } else { 0 };
        Ok(Region { address: region.address + offset, ..region })
    }

    fn ends(&self) -> BTreeMap<ChannelKey, Vec<Arc<Notify>>> {
        self.ends.lock().clone()
    }

    fn clear_ends(&self) -> Result<Vec<Arc<Notify>>> {
        let mut ends = self.ends.lock();
        let given_up =
            ends.extract_if(.., |_, end| !end.iter().all(|notify| notify.can_be_reset()));
        let given_up = Vec::from_iter(given_up.flat_map(|(_, end)| end));
        let kept = Vec::from_iter(ends.values().flatten().cloned());
        Notify::reset_all(&self.device, &kept).map(|()| given_up)
    }

    fn reconnect(&self, peers: &dyn Bootstrap) -> Result {
        let connected = self.connected.lock().clone();
        for (key, notifies) in connected {
            let Some(notifies) = notifies.upgrade() else { continue };
            // All ranks have the same chip, so the peer has given up its end exactly if we have.
            if notifies.lock().local.iter().all(|notify| notify.can_be_reset()) {
                continue;
            }
            let (mut new, count) = (Notifies::default(), notifies.lock().local.len());
            self.extend(key, &mut new, count, peers)?;
            *notifies.lock() = new;
        }
        Ok(())
    }

    fn link_is_down(&self, peer: u32, target: &ExportedMemory) -> bool {
        let copy = || -> Result<bool> {
            let (from, to) = (Region::with_bytes(&self.device, &[0; 4])?, self.map(peer, target)?);
            let (destination, source) = (to.address, from.address);
            let stream = RawStream::new(&self.device, Side::Host)?;
            stream.enqueue(StreamTask::Copy { destination, source, bytes: 4, reduce: None })?;
            let arrived = stream.synchronize(Some(LINK_TEST_LIMIT));
            // The peer frees the target without asking us, so the stream must be at rest now.
            stream.abort();
            arrived
        };
        match copy() {
            Err(Error::Runtime { error: RuntimeError { code, .. }, .. }) => {
                code == code::LINK_FAULT
            }
            other => matches!(other, Ok(false)),
        }
    }
}

struct MappedChannel {
    device: Device,
    rank: u32,
    key: ChannelKey,
    link: LinkType,
    notifies: Arc<Mutex<Notifies>>,
    peer_staging: Staging,
    added: AddedNotifies,
}

impl Channel for MappedChannel {
    fn descriptor(&self) -> Result<ChannelDescriptor> {
        let (Notifies { local, remote }, device) = (&*self.notifies.lock(), &self.device);
        let pairs = local.iter().zip(remote).map(|(local, remote)| {
            Ok([local.descriptor(device, self.rank)?, remote.descriptor(device, self.key.0)?])
        });
        let plain = descriptor::plain(self.key, self.link, &self.peer_staging);
        self.added.describe(device, &pairs.collect::<Result<Vec<_>>>()?, plain)
    }

    fn peer_staging(&self) -> &Staging {
        &self.peer_staging
    }

    fn notifies(&self) -> usize {
        self.notifies.lock().local.len()
    }

    fn record(&self, index: usize) -> HostTask {
        HostTask::Record(self.notifies.lock().remote[index].clone())
    }

    fn wait(&self, index: usize, timeout: Timeout) -> HostTask {
        HostTask::Wait(self.notifies.lock().local[index].clone(), timeout)
    }
}

fn request(notifies: usize) -> ConnectRequest {
    ConnectRequest { notifies, jetty: None }
}

fn side_of(lane: u32) -> Side {
    if lane == HOST_LANE { Side::Host } else { Side::Device }
}
