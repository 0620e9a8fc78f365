//! The transport over mapped memory: HCCS, SIO and PCIe. A rank maps its peer's staging buffers and
//! notifies, through peer access within a process and through IPC keys between processes.
//!
//! A rank's end of a channel is created when either rank first asks for it, so connecting never
//! waits for the peer to call. An absent peer then shows as a notify that nobody records.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor};
use aicpu_shared::launch::Range;
use parking_lot::Mutex;
use zerocopy::FromZeros;

use super::handles::{ConnectInfo, ExportedMemory, ExportedNotify, PeerInfo, unmappable};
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

    /// The notifies at this end of a channel, which the first call creates.
    fn local_notifies(&self, key @ (_, lane): ChannelKey) -> Result<Vec<Arc<Notify>>> {
        let mut ends = self.ends.lock();
        if let Some(notifies) = ends.get(&key) {
            return Ok(notifies.clone());
        }
        let notifies =
            (0..CHANNEL_NOTIFIES).map(|_| Notify::create(&self.device, side_of(lane), true));
        Ok(ends.entry(key).or_insert(notifies.collect::<Result<_>>()?).clone())
    }

    fn open(&self, key @ (peer, lane): ChannelKey, peers: &dyn Bootstrap) -> Result<MappedChannel> {
        self.enable_peer_access(peer)?;
        let far = peers.accept(peer, (self.rank, lane))?;
        if let Some(peer) = self.on_server(peer) {
            self.device.wait_for_peer_access(peer.physical_id)?;
        }
        let import = |memory| self.import(peer, memory);
        let peer_staging = Staging { inbox: import(&far.inbox)?, outbox: import(&far.outbox)? };
        let notifies = Arc::new(Mutex::new(self.notifies(key, far)?));
        self.connected.lock().insert(key, Arc::downgrade(&notifies));
        let (device, rank, link) = (self.device.clone(), self.rank, self.link(peer));
        Ok(MappedChannel { device, rank, key, link, notifies, peer_staging })
    }

    /// Pairs this end's notifies with those of the end that `far` describes.
    fn notifies(&self, key @ (peer, lane): ChannelKey, far: ConnectInfo) -> Result<Notifies> {
        // Within a process, an A5's kernel records a neighbour's notify through its owner's handle.
        let (side, near) = (side_of(lane), self.on_server(peer).is_some());
        let uses_handle = near && side == Side::Device && self.device.soc() == Soc::A5;
        let import = |ExportedNotify { notify, key }| match notify {
            Some(notify) if uses_handle => Ok(notify),
            _ => {
                Notify::import(&self.device, &key.ok_or_else(|| not_exported(peer))?, side, notify)
            }
        };
        let remote = far.notifies.into_iter().map(import).collect::<Result<_>>()?;
        Ok(Notifies { local: self.local_notifies(key)?, remote })
    }
}

impl Transport for Mapped {
    fn link(&self, peer: u32) -> LinkType {
        self.links[peer as usize]
    }

    fn accept(&self, key @ (peer, _): ChannelKey, staging: &Staging) -> Result<ConnectInfo> {
        self.enable_peer_access(peer)?;
        let notifies = self.local_notifies(key)?.into_iter().map(|notify| {
            if let Some(importer) = self.importer(peer) {
                self.device
                    .call(|runtime, id| runtime.allow_notify(id, notify.handle, importer))?;
            }
            Ok(ExportedNotify { key: notify.key.clone(), notify: Some(notify) })
        });
        let [mut inbox, mut outbox] = [&staging.inbox, &staging.outbox].map(ExportedMemory::new);
        self.export(&staging.inbox, peer, &mut inbox)?;
        self.export(&staging.outbox, peer, &mut outbox)?;
        let notifies = notifies.collect::<Result<Vec<_>>>()?;
        Ok(ConnectInfo {
            inbox,
            outbox,
            notifies: notifies.try_into().expect("each end has CHANNEL_NOTIFIES notifies"),
        })
    }

    fn connect(&self, keys: &[ChannelKey], peers: &dyn Bootstrap) -> Result<Vec<Arc<dyn Channel>>> {
        let can_map = |peer| self.peers[self.rank as usize].can_map(&self.peers[peer as usize]);
        if let Some(&(peer, _)) = keys.iter().find(|&&(peer, _)| !can_map(peer)) {
            return Err(unmappable("the operation", (self.rank, peer)));
        }
        let open = |&key| self.open(key, peers).map_err(|error| peers.root_cause(key.0, error));
        keys.iter().map(|key| Ok(Arc::new(open(key)?) as _)).collect()
    }

    fn export(&self, region: &Region, peer: u32, exported: &mut ExportedMemory) -> Result {
        if let Some(importer) = self.importer(peer) {
            exported.key = Some(region.allocation.export_to(importer)?);
        }
        Ok(())
    }

    fn import(&self, owner: u32, exported: &ExportedMemory) -> Result<Region> {
        let ExportedMemory { address, len, allocation: (start, bytes), .. } = *exported;
        let device = &self.device;
        let end = address.checked_sub(start).and_then(|offset| offset.checked_add(len));
        require!(
            start.checked_add(bytes).is_some() && end.is_some_and(|end| end <= bytes),
            "rank {owner} offers memory that is not inside its allocation"
        );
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
        Ok(Region::new(device, whole, Origin::Imported(Box::new(import)))
            .chunk(address - start, len))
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
        for (key @ (peer, lane), notifies) in connected {
            let Some(notifies) = notifies.upgrade() else { continue };
            // All ranks have the same chip, so the peer has given up its end exactly if we have.
            if notifies.lock().local.iter().all(|notify| notify.can_be_reset()) {
                continue;
            }
            let new = peers.accept(peer, (self.rank, lane)).and_then(|far| self.notifies(key, far));
            *notifies.lock() = new.map_err(|error| peers.root_cause(peer, error))?;
        }
        Ok(())
    }

    fn link_is_down(&self, peer: u32, target: &ExportedMemory) -> bool {
        let copy = || -> Result<bool> {
            let (from, to) =
                (Region::with_bytes(&self.device, &[0; 4])?, self.import(peer, target)?);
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
}

impl Channel for MappedChannel {
    fn descriptor(&self) -> Result<ChannelDescriptor> {
        let (peer, lane) = self.key;
        let mut descriptor = ChannelDescriptor {
            stamp: ChannelDescriptor::STAMP,
            peer,
            lane: lane as u16,
            link: self.link as u16,
            inbox: self.peer_staging.inbox.range(),
            outbox: self.peer_staging.outbox.range(),
            ..FromZeros::new_zeroed()
        };
        let Notifies { local, remote } = &*self.notifies.lock();
        for index in 0..CHANNEL_NOTIFIES {
            descriptor.local[index] = local[index].descriptor(&self.device, self.rank)?;
            descriptor.remote[index] = remote[index].descriptor(&self.device, peer)?;
        }
        Ok(descriptor)
    }

    fn peer_staging(&self) -> &Staging {
        &self.peer_staging
    }

    fn record(&self, index: usize) -> HostTask {
        HostTask::Record(self.notifies.lock().remote[index].clone())
    }

    fn wait(&self, index: usize, timeout: Timeout) -> HostTask {
        HostTask::Wait(self.notifies.lock().local[index].clone(), timeout)
    }
}

fn side_of(lane: u32) -> Side {
    if lane == HOST_LANE { Side::Host } else { Side::Device }
}

fn not_exported(owner: u32) -> Error {
    Error::Invalid(format!("rank {owner} offers something that it has not exported"))
}
