//! Windows: memory that every rank registers once, and that kernels then access on any rank.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use aicpu_shared::arguments::{Registered, Resource};
use aicpu_shared::operator::COMMON_LANE;

use crate::comm::{Operation, Rank};
use crate::device::Region;
use crate::job::{Call, MatchScope};
use crate::transport::ExportedMemory;
use crate::{Buffer, Communicator, DataType, Element, Result, require};

/// A buffer of each rank, which the other ranks' kernels read and write directly.
///
/// Peers may use this rank's buffer until all ranks have called [`deregister`](Self::deregister).
/// If a window is only dropped, its memory therefore stays until every rank has gone.
pub struct Window<'a, T> {
    comm: &'a Communicator,
    local: Buffer<T>,
    parts: Arc<Parts>,
}

/// The memory of one window, as one rank sees it.
pub(super) struct Parts {
    pub rank: Weak<Rank>,
    /// How many windows the communicator had before this one.
    number: u64,
    pub local: Region,
    /// By rank. It is empty for a rank whose memory this one cannot map.
    pub regions: Vec<Region>,
}

impl Communicator {
    /// Registers `buffer` as this rank's part of a new window. Every rank calls this at the same
    /// place among its collectives, and it blocks until all have and their earlier operations have
    /// run. The buffers may differ in length.
    ///
    /// The hosted transport has no windows.
    pub fn register<T: Element>(&self, buffer: &Buffer<T>) -> Result<Window<'_, T>> {
        let parts = register(self, &buffer.region, T::DATA_TYPE)?.into();
        Ok(Window { comm: self, local: buffer.clone(), parts })
    }
}

pub(super) fn register(comm: &Communicator, region: &Region, data_type: DataType) -> Result<Parts> {
    let rank = &comm.rank;
    rank.require_native("windows")?;
    rank.device().require_own("buffer", region.device())?;
    let members = &rank.world.job.members;
    let can_map = |peer: u32| members[rank.number() as usize].can_map(&members[peer as usize]);
    // Connecting is what gives two devices access to each other.
    let peers = rank.peers().into_iter().filter(|&peer| can_map(peer));
    rank.ensure_resources(0, peers.map(|peer| (peer, COMMON_LANE)))?;

    rank.endpoint().registered.lock().push(region.clone());
    let number = rank.endpoint().windows.fetch_add(1, Relaxed);
    let import = |(owner, offered): (u32, Vec<_>)| match owner {
        _ if owner == rank.number() => Ok(region.clone()),
        _ if can_map(owner) => rank.import(owner, &offered[0]),
        _ => Ok(region.chunk(0, 0)),
    };
    let all = meet(comm, Call::new("Register", data_type, None), std::slice::from_ref(region))?;
    let regions = all.into_iter().map(import).collect::<Result<_>>()?;
    Ok(Parts { rank: Arc::downgrade(rank), number, local: region.clone(), regions })
}

/// Waits until every rank has made `call` and finished its earlier operations, and returns what
/// each has offered.
fn meet(
    comm: &Communicator,
    call: Call,
    offered: &[Region],
) -> Result<BTreeMap<u32, Vec<ExportedMemory>>> {
    let stream = comm.device().stream()?;
    let operation = Operation::new(&comm.rank, &stream, call.operation, None)?;
    let matched = operation.post(MatchScope::Collective, call, offered)?;
    let all = operation.wait_for_buffers(&matched.expect("it is native"), offered.len())?;
    drop(operation);
    // The checker sees a barrier on the devices, and would not see the hosts' own meeting.
    comm.barrier(&stream)?;
    stream.synchronize().map(|()| all)
}

impl<T: Element> Window<'_, T> {
    /// This rank's part.
    pub fn local(&self) -> &Buffer<T> {
        &self.local
    }

    /// Converts the window into a field of a kernel's arguments.
    pub fn arg<'s, Field: From<&'s Self>>(&'s self) -> Field {
        self.into()
    }

    /// Ends the window, so that its memory is freed with its last [`Buffer`]. Every rank calls this
    /// at the same place among its collectives. It waits for this rank's streams, and for all ranks.
    pub fn deregister(self) -> Result {
        let Self { comm: comm @ Communicator { rank, .. }, local, parts } = self;
        rank.busy_streams().iter().try_for_each(|stream| stream.synchronize())?;
        let (count, own) = (Some(parts.number), rank.number());
        require!(
            Arc::into_inner(parts).is_some(),
            "rank {own}: a graph uses the window, so it stays registered until every rank has gone"
        );
        meet(comm, Call::new("Deregister", T::DATA_TYPE, count), &[])?;
        let mut registered = rank.endpoint().registered.lock();
        let place = registered.iter().position(|known| known.range() == local.region.range());
        place.map(|place| registered.swap_remove(place));
        Ok(())
    }
}

impl<T> Resource<Registered<T>> for Window<'_, T> {
    fn handle(&self) -> &dyn std::any::Any {
        &self.parts
    }
}
