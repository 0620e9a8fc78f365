//! Windows: memory that every rank registers once, and that kernels then access on any rank.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use aicpu_shared::arguments::{Registered, Resource};
use aicpu_shared::operator::COMMON_LANE;

use crate::comm::{Operation, Rank};
use crate::device::Region;
use crate::job::{Call, MatchScope};
use crate::transport::ExportedMemory;
use crate::{Buffer, Communicator, Element, Result, require};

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
    /// The number of rank 0's operation that registered it, on which all ranks agree.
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
        let parts =
            register(self, &buffer.region, Call::new("Register", T::DATA_TYPE, None))?.into();
        Ok(Window { comm: self, local: buffer.clone(), parts })
    }
}

/// Registers `region`, in a `call` that all ranks must agree on.
pub(super) fn register(comm: &Communicator, region: &Region, call: Call) -> Result<Parts> {
    let rank = &comm.rank;
    rank.require_native("windows")?;
    rank.device().require_own("buffer", region.device())?;
    let members = &rank.world.job.members;
    let can_map = |peer: u32| members[rank.number() as usize].can_map(&members[peer as usize]);
    // Connecting is what gives two devices access to each other.
    let peers = rank.peers().into_iter().filter(|&peer| can_map(peer));
    rank.ensure_resources(0, peers.map(|peer| (peer, COMMON_LANE)))?;

    rank.endpoint().registered.lock().push(region.clone());
    let import = |(owner, offered): (u32, Vec<_>)| match owner {
        _ if owner == rank.number() => Ok(region.clone()),
        _ if can_map(owner) => rank.import(owner, &offered[0]),
        _ => Ok(region.chunk(0, 0)),
    };
    let (number, all) = meet(comm, call, std::slice::from_ref(region))?;
    let regions = all.into_iter().map(import).collect::<Result<_>>()?;
    Ok(Parts { rank: Arc::downgrade(rank), number, local: region.clone(), regions })
}

/// Waits until every rank has made `call` and finished its earlier operations. It returns the call's
/// number on rank 0, and what each rank has offered.
fn meet(
    comm: &Communicator,
    call: Call,
    offered: &[Region],
) -> Result<(u64, BTreeMap<u32, Vec<ExportedMemory>>)> {
    let stream = comm.device().stream()?;
    let operation = Operation::new(&comm.rank, &stream, call.operation, None)?;
    let matched = operation.post(MatchScope::Collective, call, offered)?.expect("it is native");
    let all = operation.wait_for_buffers(&matched, offered.len())?;
    let number = matched.lock().sequence_of(0).expect("every rank has called");
    drop(operation);
    // The barrier uses that number up. The checker also sees it, and not the hosts' own meeting.
    comm.barrier(&stream)?;
    stream.synchronize().map(|()| (number, all))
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
        let call = Call::new("Deregister", T::DATA_TYPE, Some(parts.number));
        // This closes the imports, before any rank frees its part.
        let is_in_graph = Arc::into_inner(parts).is_none();
        meet(comm, Call { mode: is_in_graph.then_some("in a graph"), ..call }, &[])?;
        require!(!is_in_graph, "a graph uses the window, so it stays until every rank has gone");
        let mut registered = rank.endpoint().registered.lock();
        if let Some(place) = registered.iter().position(|own| own.range() == local.region.range()) {
            registered.swap_remove(place);
        }
        Ok(())
    }
}

impl<T> Resource<Registered<T>> for Window<'_, T> {
    fn handle(&self) -> &dyn std::any::Any {
        &self.parts
    }
}
