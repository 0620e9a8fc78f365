//! This rank's end of each channel over UB, and connecting it to the peer's.
//!
//! As on the mapped transport, whichever rank first asks for a channel has both of its ends made.
//! Its request opens the peer's end of the connection, so the answer says that the peer is ready.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use aicpu_shared::control::{CHANNEL_NOTIFIES, UbChannel};
use aicpu_shared::launch::{Grant, Range};
use aicpu_shared::wqe::Eid;
use parking_lot::Mutex;

use super::channel::{Connected, NotifyPair};
use super::routes::{Route, Routes};
use crate::device::{Device, Notify, Origin, Region, Segment};
use crate::runtime::Side;
use crate::transport::handles::{
    ConnectInfo, ConnectRequest, ExportedMemory, PeerInfo, UbEnd, not_exported,
};
use crate::transport::interface::{Bootstrap, Channel, ChannelKey, Staging, Transport};
use crate::{LinkType, Result, require};

/// A notify at this end of a channel, with the address of its register and the segment around that.
struct Registered {
    segment: Segment,
    address: u64,
    notify: Arc<Notify>,
}

pub struct Ub {
    device: Device,
    rank: u32,
    ends: Mutex<BTreeMap<ChannelKey, Vec<Registered>>>,
    connected: Mutex<BTreeMap<ChannelKey, Weak<Connected>>>,
    /// Its token is that of every WQE's local side.
    inbox: Region,
    /// What a peer reads in order to drain a channel.
    constant: Region,
    pub routes: Routes,
}

impl Ub {
    /// `over_ub` has the peers that the rank reaches over UB, of which there is at least one.
    pub fn new(
        (rank, device): (u32, &Device),
        peers: &Arc<[PeerInfo]>,
        over_ub: &[u32],
        staging: &Staging,
    ) -> Result<Self> {
        Ok(Self {
            routes: Routes::new(device, rank, peers, over_ub)?,
            device: device.clone(),
            rank,
            ends: Mutex::default(),
            connected: Mutex::default(),
            inbox: staging.inbox.clone(),
            constant: Region::with_bytes(device, &1_u64.to_le_bytes())?,
        })
    }

    /// Gives this end of a channel at least `count` notifies, and returns what `each` makes of those.
    fn local_notifies<T>(
        &self,
        (key, route): (ChannelKey, &Route),
        count: usize,
        each: impl Fn(&Registered) -> T,
    ) -> Result<Vec<T>> {
        let mut ends = self.ends.lock();
        let end = ends.entry(key).or_default();
        while end.len() < count {
            let notify = Notify::new(&self.device, Side::Device)?;
            let address = self.device.call(|calls, id| calls.notify_register(id, notify.id))?;
            let segment = route.port.register(Range { address, len: 8 })?;
            end.push(Registered { segment, address, notify });
        }
        Ok(end[..count].iter().map(each).collect())
    }

    /// Has the peer make its end of a channel with `count` notifies. It returns the peer's staging
    /// buffers and end, and the pairs of notifies after the first `known`.
    fn ask(
        &self,
        (key @ (peer, lane), route): (ChannelKey, &Route),
        [known, count]: [usize; 2],
        peers: &dyn Bootstrap,
    ) -> Result<([ExportedMemory; 2], UbEnd, Vec<NotifyPair>)> {
        let request = ConnectRequest { notifies: count, jetty: Some(route.offer.clone()) };
        let ConnectInfo { inbox, outbox, ub, .. } =
            peers.accept(peer, (self.rank, lane), request)?;
        let far = ub.ok_or_else(|| not_exported(peer))?;
        let offered = far.notifies.len();
        require!(offered == count, "rank {peer} offers {offered} notifies instead of {count}");
        let local = self.local_notifies((key, route), count, |own| own.notify.clone())?;
        let pairs =
            local.into_iter().zip(&far.notifies).skip(known).map(|(local, (address, offer))| {
                let _import = route.port.import_segment(offer)?;
                Ok(NotifyPair { local, address: *address, token_id: offer.token_id, _import })
            });
        let pairs = pairs.collect::<Result<_>>()?;
        Ok(([inbox, outbox], far, pairs))
    }

    fn open(&self, key: ChannelKey, peers: &dyn Bootstrap) -> Result<Arc<dyn Channel>> {
        let route = self.routes.to(key)?;
        let ([inbox, outbox], far, notifies) =
            self.ask((key, &route), [0, CHANNEL_NOTIFIES], peers)?;
        let (inbox, outbox) = (self.import(key, &inbox)?, self.import(key, &outbox)?);
        let constant = self.import(key, &far.constant)?;
        let ub = UbChannel {
            eid: Eid(route.peer_port.1),
            constant: constant.address,
            tpn: route.connect(&far.jetty)?,
            port: route.slot,
            max_len: route.max_len,
            token_value: far.jetty.token_value,
            inbox_token: inbox.grant().token_id(),
            outbox_token: outbox.grant().token_id(),
            constant_token: constant.grant().token_id(),
            local_token: self.inbox.allocation.register_on(&route.port)?.token_id,
        };
        let channel = Arc::new(Connected {
            device: self.device.clone(),
            rank: self.rank,
            key,
            ub,
            peer_staging: Staging { inbox, outbox },
            _constant: constant,
            notifies: Mutex::new(notifies),
            added: Default::default(),
        });
        self.connected.lock().insert(key, Arc::downgrade(&channel));
        Ok(channel)
    }
}

impl Transport for Ub {
    fn link(&self, _: u32) -> LinkType {
        LinkType::Ub
    }

    fn accept(
        &self,
        key: ChannelKey,
        request: ConnectRequest,
        staging: &Staging,
    ) -> Result<ConnectInfo> {
        let route = self.routes.to(key)?;
        route.connect(&request.jetty.ok_or_else(|| not_exported(key.0))?)?;
        let offer = |own: &Registered| (own.address, own.segment.offer.clone());
        let notifies = self.local_notifies((key, &route), request.notifies, offer)?;
        let ub = UbEnd {
            jetty: route.offer.clone(),
            notifies,
            constant: self.exported(&self.constant, key)?,
        };
        let (inbox, outbox) =
            (self.exported(&staging.inbox, key)?, self.exported(&staging.outbox, key)?);
        Ok(ConnectInfo { inbox, outbox, notifies: Vec::new(), ub: Some(ub) })
    }

    fn connect(&self, keys: &[ChannelKey], peers: &dyn Bootstrap) -> Result<Vec<Arc<dyn Channel>>> {
        let open = |&key| self.open(key, peers).map_err(|error| peers.root_cause(key.0, error));
        keys.iter().map(open).collect()
    }

    fn add_notifies(&self, key: ChannelKey, count: usize, peers: &dyn Bootstrap) -> Result<bool> {
        let channel = self.connected.lock().get(&key).and_then(Weak::upgrade);
        let channel = channel.expect("the channel is connected");
        let known = channel.notifies();
        if known < count {
            let asked = self.ask((key, &*self.routes.to(key)?), [known, count], peers);
            let (.., added) = asked.map_err(|error| peers.root_cause(key.0, error))?;
            channel.notifies.lock().extend(added);
        }
        Ok(known < count)
    }

    fn export(&self, region: &Region, key: ChannelKey, exported: &mut ExportedMemory) -> Result {
        let port = &self.routes.to(key)?.port;
        // A borrowed buffer of no bytes may be at any address.
        if region.len > 0 && exported.segments.iter().all(|known| known.port != port.index) {
            exported.segments.push(region.allocation.register_on(port)?);
        }
        Ok(())
    }

    fn import(&self, key @ (owner, _): ChannelKey, exported: &ExportedMemory) -> Result<Region> {
        let (route, range) = (self.routes.to(key)?, exported.range(owner)?);
        if range.len == 0 {
            return Ok(Region::borrowed(&self.device, range.address, 0));
        }
        let offer = exported.segments.iter().find(|offer| offer.port == route.peer_port.0);
        let offer = offer.ok_or_else(|| not_exported(owner))?;
        // The memory itself outlives the import, if its owner is in this process.
        let held = Box::new((route.port.import_segment(offer)?, exported.region.clone()));
        Ok(Region::new(
            &self.device,
            range,
            Origin::Imported(held, Grant::new(owner, offer.token_id)),
        ))
    }

    fn ends(&self) -> BTreeMap<ChannelKey, Vec<Arc<Notify>>> {
        let notifies = |end: &Vec<Registered>| end.iter().map(|own| own.notify.clone()).collect();
        self.ends.lock().iter().map(|(&key, end)| (key, notifies(end))).collect()
    }

    fn clear_ends(&self) -> Result<Vec<Arc<Notify>>> {
        let all = Vec::from_iter(self.ends().into_values().flatten());
        Notify::reset_all(&self.device, &all).map(|()| Vec::new())
    }

    /// Only the threads' jetties have stopped in the middle, and those are replaced with their queues.
    fn reconnect(&self, _: &dyn Bootstrap) -> Result {
        Ok(())
    }

    /// UB loses nothing silently: the doorbell of a WQE that gets no answer fails.
    fn link_is_down(&self, _: u32, _: &ExportedMemory) -> bool {
        false
    }
}
