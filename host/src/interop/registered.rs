//! Memory that a C operator registers, and offers to the peers of its channels.
//!
//! Acquiring a channel never waits for the peer. So each rank announces what it offers, and the
//! peer waits only when it asks for that memory. A rank's nth acquisition of a channel pairs with
//! the peer's nth.

use std::ffi::{CStr, CString};

use aicpu_shared::launch::Range;

use crate::device::Region;
use crate::job::{Event, Offer, State};
use crate::{CauseKind, Communicator, Diagnosis, Result};

/// Device memory that a C caller owns, registered under a tag.
#[derive(Clone)]
pub struct Registered {
    tag: CString,
    pub(crate) region: Region,
}

impl Registered {
    /// Registers `range`, which must lie within one allocation on this rank's device.
    ///
    /// # Safety
    /// The caller must own the memory, and keep it while any peer may use it.
    pub unsafe fn new(comm: &Communicator, tag: &CStr, range: Range) -> Result<Self> {
        let device = comm.device();
        device.call(|runtime, id| {
            runtime.close_memory(id, &runtime.export_memory(id, range.address, range.len)?.key)
        })?;
        let region = Region::borrowed(device, range.address, range.len);
        comm.rank.endpoint().registered.lock().push(region.clone());
        Ok(Self { tag: tag.into(), region })
    }

    /// The tag that the memory's owner gave it.
    pub fn tag(&self) -> &CStr {
        &self.tag
    }

    /// The memory, at the address that this rank uses for it.
    pub fn range(&self) -> Range {
        self.region.range()
    }
}

/// Announces that this rank has acquired its channel to each of `peers`, and offers each its
/// memory.
pub fn offer(comm: &Communicator, lane: u32, peers: &[(u32, Vec<Registered>)]) -> Result {
    let offers = peers.iter().map(|&(peer, ref memories)| {
        let memories = memories.iter().map(|Registered { tag, region }| {
            Ok((tag.clone(), comm.rank.endpoint().export(region, &[peer])?))
        });
        Ok(Offer { peer, lane, memories: memories.collect::<Result<_>>()? })
    });
    comm.rank
        .world
        .job
        .announce(comm.rank(), Event::Offer(offers.collect::<Result<_>>()?))
        .map(drop)
}

/// Waits for the memory that `peer` offers on a channel, and imports all but the first `known`
/// regions.
pub fn take(comm: &Communicator, peer: u32, lane: u32, known: usize) -> Result<Vec<Registered>> {
    let (job, own) = (&comm.rank.world.job, comm.rank());
    let settled = |state: &mut State| {
        let due = state.offered(peer, own, lane);
        (due.is_some() || state.left[peer as usize] || state.failure.is_some()).then_some(due)
    };
    let limit = comm.rank.context.options.connect_timeout;
    let Some(due) = job.state.wait_for(Some(limit), settled).flatten() else {
        let message = format!(
            "rank {own} asked for the memory of rank {peer}, which has not acquired its end of \
             their channel as often"
        );
        return Err(job.fail(Diagnosis::plain(CauseKind::Absent, vec![peer], message)));
    };
    let transport = comm.rank.endpoint().transport(peer);
    let map = |(tag, memory)| Ok(Registered { tag, region: transport.import(peer, &memory)? });
    due.into_iter().skip(known).map(map).collect()
}
