//! Memory that a C operator registers, and offers to the peers of its channels.
//!
//! Acquiring a channel never waits for the peer. So each rank announces what it offers, and the
//! peer waits only when it asks for that. A rank's nth acquiring of a channel pairs with the
//! peer's nth.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use aicpu_shared::launch::Range;
use serde::{Deserialize, Serialize};

use crate::buffer::{Origin, Region};
use crate::sharing::MemoryOffer;
use crate::state::{Event, State};
use crate::{CauseKind, Communicator, Diagnosis, Result};

/// Device memory of the caller's, under a tag.
#[derive(Clone)]
pub struct Registered {
    tag: CString,
    pub(crate) region: Region,
}

impl Registered {
    /// Fails unless `range` lies in one allocation of this rank's device.
    pub fn new(comm: &Communicator, tag: &CStr, range: Range) -> Result<Self> {
        let device = comm.device();
        device.call(|runtime, id| {
            runtime.close_memory(id, &runtime.export_memory(id, range.address, range.len)?.key)
        })?;
        let region = Region::new(device, range, Origin::Borrowed);
        comm.rank.world.endpoint(comm.rank()).registered.lock().push(region.clone());
        Ok(Self { tag: tag.into(), region })
    }

    /// What its owner calls it.
    pub fn tag(&self) -> &CStr {
        &self.tag
    }

    /// At the address that this rank uses.
    pub fn range(&self) -> Range {
        self.region.range()
    }
}

/// What a rank offers as it acquires one channel.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    taker: u32,
    lane: u32,
    memories: Vec<(CString, MemoryOffer)>,
}

/// By owner, taker and lane.
#[derive(Default)]
pub struct Offers(BTreeMap<(u32, u32, u32), Offered>);

#[derive(Default)]
struct Offered {
    acquirings: u64,
    /// Each with the number of the acquiring that first offered it.
    memories: Vec<(u64, CString, MemoryOffer)>,
}

impl Offers {
    pub fn add(&mut self, owner: u32, Offer { taker, lane, memories }: Offer) {
        let offered = self.0.entry((owner, taker, lane)).or_default();
        offered.acquirings += 1;
        for (tag, memory) in memories {
            if offered.memories.iter().all(|(_, known, _)| *known != tag) {
                offered.memories.push((offered.acquirings, tag, memory));
            }
        }
    }

    /// `None` until `owner` has acquired the channel as often as `taker`.
    fn due(&self, owner: u32, taker: u32, lane: u32) -> Option<Vec<(CString, MemoryOffer)>> {
        let asked = self.0.get(&(taker, owner, lane))?.acquirings;
        let offered =
            self.0.get(&(owner, taker, lane)).filter(|known| known.acquirings >= asked)?;
        let due = offered.memories.iter().filter(|(number, ..)| *number <= asked);
        Some(due.map(|(_, tag, memory)| (tag.clone(), memory.clone())).collect())
    }
}

/// Announces one acquiring of the channel to each of these peers.
pub fn offer(comm: &Communicator, lane: u32, peers: &[(u32, Vec<Registered>)]) -> Result {
    let (world, own) = (&comm.rank.world, comm.rank());
    let offers = peers.iter().map(|&(taker, ref memories)| {
        let memories = memories.iter().map(|Registered { tag, region }| {
            Ok((tag.clone(), world.offer_memory(own, region, [taker])?))
        });
        Ok(Offer { taker, lane, memories: memories.collect::<Result<_>>()? })
    });
    world.announce(own, Event::Offer(offers.collect::<Result<_>>()?)).map(drop)
}

/// Waits for what `peer` offers on a channel, and maps all but the first `known` of it.
pub fn take(comm: &Communicator, peer: u32, lane: u32, known: usize) -> Result<Vec<Registered>> {
    let (world, own) = (&comm.rank.world, comm.rank());
    let settled = |state: &mut State| {
        let due = state.offers.due(peer, own, lane);
        (due.is_some() || state.left[peer as usize] || state.failure.is_some()).then_some(due)
    };
    let limit = comm.rank.context.options.connect_timeout;
    let Some(due) = world.state.wait_for(Some(limit), settled).flatten() else {
        let message = format!(
            "rank {own} asked for the memory of rank {peer}, which has not acquired its end of \
             their channel as often"
        );
        return Err(world.fail(Diagnosis::plain(CauseKind::Absent, vec![peer], message)));
    };
    let map = |(tag, offer)| Ok(Registered { tag, region: world.take_memory(own, peer, &offer)? });
    due.into_iter().skip(known).map(map).collect()
}
