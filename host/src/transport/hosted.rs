//! The transport over the channels of a communicator that HCCL made, on any of its links.
//!
//! HCCL has one channel for each peer and engine, whose notifies are fixed when it is connected. So
//! our lanes are ranges of one channel's notifies. HCCL's operators use the engine `AICPU_TS` and
//! three notifies, and we take `AICPU`, to have a channel of our own.
//!
//! A NIC's queue serves one thread at a time, and a group sends and receives on two. Over UB and
//! RoCE, the messages from the higher rank to the lower one therefore have a second channel.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use aicpu_runtime::hcomm::{ChannelRequest, HcclComm, Link, engine, protocol};
use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor, HostedChannel};
use aicpu_shared::launch::Range;
use aicpu_shared::operator::{COMMON_LANE, batch_lane, send_lane};
use parking_lot::Mutex;

use super::descriptor;
use super::handles::{ConnectInfo, ConnectRequest, ExportedMemory};
use super::interface::{Bootstrap, Channel, ChannelKey, Staging, Transport};
use crate::control::{Hosting, native_only};
use crate::device::{HostTask, Notify, Region};
use crate::{Error, LinkType, Result, Soc, Timeout, require};

/// The notifies of the common lane, unless the call that connects it asks for more.
const COMMON_NOTIFIES: u32 = 8;
const LANE_NOTIFIES: u32 = CHANNEL_NOTIFIES as u32;
/// What HCCL's own operators ask for.
const SHARED_NOTIFIES: u32 = 3;

pub struct Hosted {
    hosting: Arc<Hosting>,
    rank: u32,
    /// The size of HCCL's buffer, and of each of the two staging buffers in it.
    sizes: (u64, u64),
    /// The link to each rank, if HCCL has one that an AICPU can use.
    links: Vec<(LinkType, Option<Link>)>,
    /// The most notifies that a kernel has asked for on the common lane.
    wanted_notifies: AtomicU32,
    /// For each connected peer, the notifies of the common lane.
    common_notifies: Mutex<BTreeMap<u32, u32>>,
}

/// Cuts HCCL's buffer at `address` into an inbox and an outbox of `bytes` each.
fn halves(hosting: &Hosting, Range { address, len }: Range, bytes: u64) -> Staging {
    let half = |offset| Region::borrowed(&hosting.hccl.device, address + offset, bytes);
    Staging { inbox: half(0), outbox: half(len / 128 * 64) }
}

impl Hosted {
    /// Finds the links of `rank`, and its staging buffers, which have at most `staging_limit` bytes.
    /// `servers` has the server of each rank.
    pub fn new(
        hosting: &Arc<Hosting>,
        (rank, servers): (u32, &[u32]),
        staging_limit: u64,
    ) -> Result<(Self, Staging)> {
        let (hccl, own_server) = (&hosting.hccl, servers[rank as usize]);
        let (buffer, layers) = (hccl.call(HcclComm::buffer)?, hccl.call(HcclComm::layers)?);
        let link = |(peer, &server)| match peer == rank {
            true => Ok((LinkType::OnChip, None)),
            false => hccl.call(|comm| {
                // A layer that does not join the two has no links, or refuses the question.
                let mut offered = layers.iter().flat_map(|&at| comm.links(at, rank, peer).ok());
                let (soc, is_near) = (hccl.device.soc(), server == own_server);
                let chosen = offered.find_map(|links| choose_link(soc, is_near, &links));
                Ok(chosen.unwrap_or_else(|| default_link(soc, is_near)))
            }),
        };
        let bytes = (buffer.len / 128 * 64).min(staging_limit);
        let links = (0..).zip(servers).map(link).collect::<Result<_>>()?;
        let (wanted_notifies, common_notifies) = (COMMON_NOTIFIES.into(), Mutex::default());
        let (hosting, sizes) = (hosting.clone(), (buffer.len, bytes));
        let staging = halves(&hosting, buffer, bytes);
        Ok((Self { hosting, rank, sizes, links, wanted_notifies, common_notifies }, staging))
    }

    fn is_a5(&self) -> bool {
        self.hosting.hccl.device.soc() == Soc::A5
    }

    /// Whether the link to `peer` is an A2's or an A3's RoCE, which has fewer notifies and no second
    /// channel of our own.
    fn is_older_roce(&self, peer: u32) -> bool {
        self.link(peer) == LinkType::Roce && !self.is_a5()
    }

    fn is_on_second_channel(&self, (peer, lane): ChannelKey) -> bool {
        let downwards = [send_lane(1, 0), batch_lane(1, 0)].contains(&lane);
        downwards && matches!(self.link(peer), LinkType::Roce | LinkType::Ub)
    }

    /// HCCL's index of a lane's first notify, and how many the lane has.
    fn notifies_of(&self, (peer, lane): ChannelKey) -> (u32, u32) {
        let (first, most) = match (self.is_older_roce(peer), lane) {
            (true, COMMON_LANE) => (LANE_NOTIFIES, 21),
            (false, COMMON_LANE) => (COMMON_LANE * LANE_NOTIFIES, 64),
            // Both kinds of message are written there, in the same way.
            (true, _) => return (0, SHARED_NOTIFIES),
            (false, _) => return (lane * LANE_NOTIFIES, LANE_NOTIFIES),
        };
        let wanted = self.wanted_notifies.load(Relaxed).min(most - first);
        (first, *self.common_notifies.lock().get(&peer).unwrap_or(&wanted))
    }

    fn request(&self, peer: u32, notifies: u32) -> Result<ChannelRequest> {
        let link = self.links[peer as usize].1.ok_or_else(|| {
            let own = self.rank;
            Error::Unsupported(format!("HCCL has no link for an AICPU from rank {own} to {peer}"))
        })?;
        Ok(ChannelRequest { peer, link, notifies })
    }

    /// Acquires the first channel to each of `peers`, and the second to each of `doubled`. It
    /// returns them by peer, and by whether they are the second.
    fn acquire(
        &self,
        peers: &BTreeSet<u32>,
        doubled: &BTreeSet<u32>,
    ) -> Result<BTreeMap<(u32, bool), u64>> {
        let commons =
            Vec::from_iter(peers.iter().map(|&at| (at, self.notifies_of((at, COMMON_LANE)))));
        let firsts =
            commons.iter().map(|&(peer, (first, count))| self.request(peer, first + count));
        let mut own = firsts.collect::<Result<Vec<_>>>()?;
        // An A5 makes another channel for a request that is repeated. The older chips refuse that.
        let notifies = if self.is_a5() { COMMON_LANE * LANE_NOTIFIES } else { SHARED_NOTIFIES };
        let seconds = doubled.iter().map(|&peer| self.request(peer, notifies));
        let mut shared = seconds.collect::<Result<Vec<_>>>()?;
        if self.is_a5() {
            own.append(&mut shared);
        }
        let hccl = &self.hosting.hccl;
        let mut handles = hccl.call(|comm| comm.acquire_channels(engine::AICPU, &own))?;
        self.common_notifies.lock().extend(commons.iter().map(|&(peer, (_, count))| (peer, count)));
        handles.extend(hccl.call(|comm| comm.acquire_channels(engine::AICPU_TS, &shared))?);
        let keys = peers.iter().map(|&at| (at, false)).chain(doubled.iter().map(|&at| (at, true)));
        Ok(keys.zip(handles).collect())
    }

    fn lane(&self, key @ (peer, _): ChannelKey, handle: u64) -> Result<Lane> {
        let buffer = self.hosting.hccl.call(|comm| comm.peer_buffer(handle))?;
        let (own, theirs) = (self.sizes.0, buffer.len);
        require!(
            own == theirs,
            "the HCCL buffer of rank {} has {own} bytes and that of rank {peer} has {theirs}: give all ranks the same HCCL_BUFFSIZE",
            self.rank
        );
        let (peer_staging, (first_notify, notifies)) =
            (halves(&self.hosting, buffer, self.sizes.1), self.notifies_of(key));
        let descriptor = ChannelDescriptor {
            hosted: HostedChannel { handle, first_notify, notifies },
            ..descriptor::plain(key, self.link(peer), &peer_staging)
        };
        Ok(Lane { descriptor, peer_staging })
    }
}

/// Picks one of a layer's `links`, in the order in which HCCL's operators prefer them.
fn choose_link(soc: Soc, is_near: bool, links: &[Link]) -> Option<(LinkType, Option<Link>)> {
    use protocol::{HCCS, PCIE, ROCE, SIO, UB_CTP, UB_RTP, UBOE};
    let preferred: &[i32] = match soc {
        Soc::A5 => &[UB_CTP, PCIE, UBOE, UB_RTP, ROCE],
        _ => &[SIO, HCCS, PCIE, ROCE],
    };
    let find = |&wanted: &i32| links.iter().find(|link| link.protocol == wanted);
    let link = *preferred.iter().find_map(find)?;
    let kind = match link.protocol {
        ROCE => LinkType::Roce,
        PCIE => LinkType::Pcie,
        SIO => LinkType::Sio,
        HCCS if is_near => LinkType::Hccs,
        HCCS => LinkType::SwitchedHccs,
        _ => LinkType::Ub,
    };
    // The older chips take no endpoints, and call every link over mapped memory HCCS.
    let named = Link::with_protocol(if kind == LinkType::Roce { ROCE } else { HCCS });
    Some((kind, Some(if soc == Soc::A5 { link } else { named })))
}

/// The link to a peer for which HCCL lists none. An A2 or A3 may still connect it.
fn default_link(soc: Soc, is_near: bool) -> (LinkType, Option<Link>) {
    match (soc, is_near) {
        (Soc::A5, _) => (LinkType::Ub, None),
        (_, true) => (LinkType::Hccs, Some(Link::with_protocol(protocol::HCCS))),
        (_, false) => (LinkType::Roce, Some(Link::with_protocol(protocol::ROCE))),
    }
}

impl Transport for Hosted {
    fn link(&self, peer: u32) -> LinkType {
        self.links[peer as usize].0
    }

    fn accept(&self, _: ChannelKey, _: ConnectRequest, _: &Staging) -> Result<ConnectInfo> {
        Err(native_only("connecting for a peer"))
    }

    fn connect(&self, keys: &[ChannelKey], _: &dyn Bootstrap) -> Result<Vec<Arc<dyn Channel>>> {
        if keys.iter().any(|&(_, lane)| lane > COMMON_LANE) {
            return Err(native_only("channels for host threads, which a task loader needs"));
        }
        // HCCL waits for the peer to ask for the same channels, so any message asks for both.
        let needs_second = |&&(peer, lane): &&ChannelKey| {
            lane != COMMON_LANE && self.is_on_second_channel((peer, send_lane(1, 0)))
        };
        let doubled = keys.iter().filter(needs_second).map(|key| key.0).collect();
        let handles = self.acquire(&keys.iter().map(|key| key.0).collect(), &doubled)?;
        let lane =
            |&key: &ChannelKey| self.lane(key, handles[&(key.0, self.is_on_second_channel(key))]);
        keys.iter().map(|key| Ok(Arc::new(lane(key)?) as _)).collect()
    }

    fn expect_notifies(&self, count: u32) {
        self.wanted_notifies.fetch_max(count, Relaxed);
    }

    fn add_notifies(&self, key: ChannelKey, count: usize, _: &dyn Bootstrap) -> Result<bool> {
        let (_, has) = self.notifies_of(key);
        if count <= has as usize {
            return Ok(false);
        }
        Err(native_only(&format!(
            "{count} notifies on the channel to rank {}, which has {has}. HCCL fixes the number at \
             a channel's first use, and allows us 48, or 17 over RoCE",
            key.0
        )))
    }

    fn export(&self, _: &Region, _: ChannelKey, _: &mut ExportedMemory) -> Result {
        Err(native_only("offload mode"))
    }

    fn import(&self, _: ChannelKey, _: &ExportedMemory) -> Result<Region> {
        Err(native_only("offload mode"))
    }

    fn ends(&self) -> BTreeMap<ChannelKey, Vec<Arc<Notify>>> {
        BTreeMap::new()
    }

    fn clear_ends(&self) -> Result<Vec<Arc<Notify>>> {
        Err(native_only("resuming"))
    }

    fn reconnect(&self, _: &dyn Bootstrap) -> Result {
        Err(native_only("resuming"))
    }

    fn link_is_down(&self, _: u32, _: &ExportedMemory) -> bool {
        false
    }
}

struct Lane {
    descriptor: ChannelDescriptor,
    peer_staging: Staging,
}

impl Channel for Lane {
    fn descriptor(&self) -> Result<ChannelDescriptor> {
        Ok(self.descriptor)
    }

    fn peer_staging(&self) -> &Staging {
        &self.peer_staging
    }

    fn notifies(&self) -> usize {
        self.descriptor.hosted.notifies as usize
    }

    fn record(&self, _: usize) -> HostTask {
        unreachable!("`connect` refuses the lane of host streams")
    }

    fn wait(&self, _: usize, _: Timeout) -> HostTask {
        unreachable!("`connect` refuses the lane of host streams")
    }
}
