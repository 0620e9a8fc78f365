//! Memory that a C operator registers, and offers to the peers of its channels.
//!
//! Acquiring a channel never waits for the peer. So each rank announces what it offers, and the
//! peer waits only when it asks for that memory. A rank's nth acquisition of a channel pairs with
//! the peer's nth.

use std::ffi::{CStr, CString};

use aicpu_shared::launch::Range;

use crate::device::Region;
use crate::job::{Event, Offer, State};
use crate::transport::ChannelKey;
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

/// Announces that this rank has acquired these channels, and offers each peer its memory
/// and `note`.
pub fn offer<'a>(
    comm: &Communicator,
    channels: impl Iterator<Item = (ChannelKey, &'a [Registered])>,
    note: &[u8],
) -> Result {
    let offers = channels.map(|(key @ (peer, lane), memories)| {
        let memories = memories.iter().map(|Registered { tag, region }| {
            Ok((tag.clone(), comm.rank.endpoint().transport(key).exported(region, key)?))
        });
        Ok(Offer { peer, lane, memories: memories.collect::<Result<_>>()?, note: note.into() })
    });
    comm.rank
        .world
        .job
        .announce(comm.rank(), Event::Offer(offers.collect::<Result<_>>()?))
        .map(drop)
}

/// Waits for what the peer offers on a channel. `what` is the part that the caller wants.
fn wait_for_offer(comm: &Communicator, (peer, lane): ChannelKey, what: &str) -> Result<Offer> {
    let (job, own) = (&comm.rank.world.job, comm.rank());
    let settled = |state: &mut State| {
        let due = state.offered(peer, own, lane);
        (due.is_some() || state.left[peer as usize] || state.failure.is_some()).then_some(due)
    };
    let limit = comm.rank.context.options.connect_timeout;
    job.state.wait_for(Some(limit), settled).flatten().ok_or_else(|| {
        let message = format!(
            "rank {own} asked for the {what} of rank {peer}, which has not acquired its end of \
             their channel as often"
        );
        job.fail(Diagnosis::plain(CauseKind::Absent, vec![peer], message))
    })
}

/// Waits for the memory that the peer offers on a channel, and imports all but the first `known`
/// regions.
pub fn take(comm: &Communicator, key: ChannelKey, known: usize) -> Result<Vec<Registered>> {
    let transport = comm.rank.endpoint().transport(key);
    let map = |(tag, memory)| Ok(Registered { tag, region: transport.import(key, &memory)? });
    wait_for_offer(comm, key, "memory")?.memories.into_iter().skip(known).map(map).collect()
}

/// Waits for the note that the peer offers on a channel.
pub fn take_note(comm: &Communicator, key: ChannelKey) -> Result<Vec<u8>> {
    wait_for_offer(comm, key, "exchange information").map(|offer| offer.note)
}
