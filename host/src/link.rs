//! Channels between ranks.
//!
//! A rank's end of a channel is made when either rank first asks for it, so connecting never waits
//! for the peer to call. A peer that is absent then shows as a notify that nobody records.

use std::collections::BTreeMap;
use std::sync::Arc;

use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor, Connect};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zerocopy::{FromZeros, IntoBytes};

use crate::buffer::Region;
use crate::context::{Context, Tables};
use crate::job::Question;
use crate::notify::Notify;
use crate::runtime::Side;
use crate::sharing::{MemoryOffer, NotifyOffer};
use crate::world::{Member, World};
use crate::{Device, LinkType, Options, Result, Soc};

/// The lane of the channel that host streams use. The kernel has those below.
pub const HOST_LANE: u32 = aicpu_shared::control::LANES;

/// A peer and a lane.
pub type ChannelKey = (u32, u32);

/// What a rank offers to its peers. It lasts until every rank has gone, since their queues may
/// still touch it.
pub struct Endpoint {
    pub device: Device,
    pub options: Options,
    pub inbox: Region,
    pub outbox: Region,
    /// By rank.
    pub links: Vec<LinkType>,
    notifies: Mutex<BTreeMap<ChannelKey, Vec<Arc<Notify>>>>,
    /// By peer, what its last test of the link has written to.
    pub link_targets: Mutex<BTreeMap<u32, Region>>,
    /// What C operators have registered, held so that it stays exported.
    pub registered: Mutex<Vec<Region>>,
}

impl Endpoint {
    pub fn new(device: &Device, members: &[Member], options: &Options) -> Result<Self> {
        let staging_bytes = options.staging_bytes;
        let links = members.iter().map(|peer| link(device, peer)).collect::<Result<Vec<_>>>()?;
        let to_peers = links.iter().filter(|&&link| link != LinkType::OnChip);
        let reads = Vec::from_iter(to_peers.map(|&link| link == LinkType::Pcie));
        let inbox = Region::allocate(device, staging_bytes)?;
        // With both kinds of link, a group can stage a send and a receive at the same time.
        let mixed = reads.contains(&true) && reads.contains(&false);
        let outbox = if mixed { Region::allocate(device, staging_bytes)? } else { inbox.clone() };
        Ok(Self {
            device: device.clone(),
            options: options.clone(),
            inbox,
            outbox,
            links,
            notifies: Mutex::default(),
            link_targets: Mutex::default(),
            registered: Mutex::default(),
        })
    }

    /// The notifies at this end of a channel.
    fn notifies(&self, world: &World, key: ChannelKey) -> Result<Vec<Arc<Notify>>> {
        let mut all = self.notifies.lock();
        if let Some(notifies) = all.get(&key) {
            return Ok(notifies.clone());
        }
        let side = side_of(key.1);
        let exported = side == Side::Host
            || self.device.soc() != Soc::A5
            || world.local(key.0).is_none()
            || !is_neighbour(&self.device, world.member(key.0));
        let notifies = (0..CHANNEL_NOTIFIES).map(|_| Notify::create(&self.device, side, exported));
        Ok(all.entry(key).or_insert(notifies.collect::<Result<_>>()?).clone())
    }

    pub fn channels(&self) -> Vec<ChannelKey> {
        self.notifies.lock().keys().copied().collect()
    }

    pub fn all_notifies(&self) -> Vec<Arc<Notify>> {
        self.notifies.lock().values().flatten().cloned().collect()
    }

    /// The channel that a notify of this device belongs to, and its index there.
    pub fn find_notify(&self, id: u32) -> Option<(ChannelKey, usize)> {
        let all = self.notifies.lock();
        all.iter().find_map(|(&key, notifies)| {
            Some((key, notifies.iter().position(|notify| notify.id == id)?))
        })
    }
}

fn side_of(lane: u32) -> Side {
    if lane == HOST_LANE { Side::Host } else { Side::Device }
}

/// Whether they are on one server.
fn is_neighbour(device: &Device, peer: &Member) -> bool {
    device.info().machine == peer.machine
}

fn link(device: &Device, peer: &Member) -> Result<LinkType> {
    match is_neighbour(device, peer) {
        true if peer.physical_id == device.physical_id() => Ok(LinkType::OnChip),
        true => device.call(|runtime, id| runtime.link(id, peer.physical_id)),
        false => Ok(device.soc().network()),
    }
}

/// Between servers, the allow-lists are all that is needed.
fn enable(device: &Device, peer: &Member) -> Result {
    if is_neighbour(device, peer) { device.enable_peer(peer.physical_id) } else { Ok(()) }
}

/// What the rank at one end of a channel gives to the other.
#[derive(Serialize, Deserialize)]
pub struct EndOffer {
    inbox: MemoryOffer,
    outbox: MemoryOffer,
    notifies: [NotifyOffer; CHANNEL_NOTIFIES],
}

/// Makes the end of a channel that `owner` has.
pub fn offer_end(world: &World, owner: u32, (taker, lane): ChannelKey) -> Result<EndOffer> {
    let own = world.endpoint(owner);
    enable(&own.device, world.member(taker))?;
    let notifies = own.notifies(world, (taker, lane))?.into_iter();
    let notifies = notifies.map(|notify| world.offer_notify(owner, notify, taker));
    Ok(EndOffer {
        inbox: world.offer_memory(owner, &own.inbox, [taker])?,
        outbox: world.offer_memory(owner, &own.outbox, [taker])?,
        notifies: notifies.collect::<Result<Vec<_>>>()?.try_into().expect("an end has so many"),
    })
}

/// One end of a channel.
pub struct Channel {
    pub link: LinkType,
    pub local: Vec<Arc<Notify>>,
    pub remote: Vec<Arc<Notify>>,
    pub peer_inbox: Region,
    pub peer_outbox: Region,
}

impl Channel {
    fn open(world: &World, rank: u32, (peer, lane): ChannelKey) -> Result<Self> {
        let (own, member) = (world.endpoint(rank), world.member(peer));
        enable(&own.device, member)?;
        let end = match world.local(peer) {
            Some(_) => offer_end(world, peer, (rank, lane))?,
            None => world.ask(peer, Question::Channel { lane })?,
        };
        if is_neighbour(&own.device, member) {
            own.device.await_peer(member.physical_id)?;
        }
        let take = |offer| world.take_notify(rank, peer, offer, side_of(lane));
        Ok(Self {
            link: own.links[peer as usize],
            local: own.notifies(world, (peer, lane))?,
            remote: end.notifies.into_iter().map(take).collect::<Result<_>>()?,
            peer_inbox: world.take_memory(rank, peer, &end.inbox)?,
            peer_outbox: world.take_memory(rank, peer, &end.outbox)?,
        })
    }

    fn descriptor(&self, context: &Context, (peer, lane): ChannelKey) -> Result<ChannelDescriptor> {
        let mut descriptor = ChannelDescriptor {
            stamp: ChannelDescriptor::STAMP,
            peer,
            lane: lane as u16,
            link: self.link as u16,
            inbox: self.peer_inbox.range(),
            outbox: self.peer_outbox.range(),
            ..FromZeros::new_zeroed()
        };
        for index in 0..CHANNEL_NOTIFIES {
            descriptor.local[index] =
                self.local[index].descriptor(&context.device, context.rank)?;
            descriptor.remote[index] = self.remote[index].descriptor(&context.device, peer)?;
        }
        Ok(descriptor)
    }
}

/// The channels that one rank has connected.
#[derive(Default)]
pub struct Channels(BTreeMap<ChannelKey, Arc<Channel>>);

impl Channels {
    /// Connects those of `wanted` that are new, in one launch.
    pub fn connect(
        &mut self,
        world: &World,
        context: &Context,
        wanted: impl IntoIterator<Item = ChannelKey>,
    ) -> Result {
        let mut new = Self::default();
        for key in wanted {
            if !self.0.contains_key(&key) && !new.0.contains_key(&key) {
                let channel = Channel::open(world, context.rank, key);
                new.0.insert(
                    key,
                    Arc::new(channel.map_err(|error| world.unless_lost(key.0, error))?),
                );
            }
        }
        new.install(context)?;
        self.0.extend(new.0);
        Ok(())
    }

    /// Tells the kernel about them all.
    pub fn install(&self, context: &Context) -> Result {
        let for_kernel = self.0.iter().filter(|((_, lane), _)| *lane != HOST_LANE);
        let descriptors = for_kernel
            .map(|(&key, channel)| channel.descriptor(context, key))
            .collect::<Result<Vec<_>>>()?;
        if descriptors.is_empty() {
            return Ok(());
        }
        let table = Region::with_bytes(&context.device, descriptors.as_bytes())?;
        context
            .control(
                &Connect { descriptors: table.address, count: descriptors.len() as u64 },
                Tables::default(),
            )
            .map(drop)
    }

    /// A channel that has been connected.
    pub fn get(&self, key: ChannelKey) -> Arc<Channel> {
        self.0[&key].clone()
    }
}
