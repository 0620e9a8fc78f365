//! What a transport must provide.

use aicpu_shared::control::{CHANNEL_NOTIFIES, HostedChannel, MAX_CHANNEL_NOTIFIES, layout};
use aicpu_shared::launch::Range;

use crate::queue::writer::Queue;
use crate::raw::once::WriteOnce;
use crate::{Fault, LinkType, NotifyId, NotifyIndex, Primitive, Remote, Result};

/// One of this end's notifies, and the address of the peer's with the same index.
pub type NotifyPair = (NotifyId, u64);
/// The notifies that the host has added to a channel. They are set in order.
pub type AddedNotifies = [WriteOnce<NotifyPair>; MAX_CHANNEL_NOTIFIES - CHANNEL_NOTIFIES];
const _: () = assert!(size_of::<AddedNotifies>() as u64 <= layout::ADDED_NOTIFIES_BYTES);

/// The part of a channel's state that is the same for every transport.
///
/// The last two fields say which calls are a single task. `Channel` queues those inline, and passes
/// all others to the [`Transport`]. A call needs that one comparison anyway, so a further transport
/// sets 0 and `false` and makes mapped channels no slower.
pub struct Endpoint {
    pub peer: u32,
    pub link: LinkType,
    /// The peer's staging buffers.
    pub inbox: Remote<'static>,
    pub outbox: Remote<'static>,
    /// The notifies that the peer records and this end waits for.
    pub local_notifies: [NotifyId; CHANNEL_NOTIFIES],
    /// The addresses through which this end records the peer's notifies.
    pub remote_notifies: [u64; CHANNEL_NOTIFIES],
    pub added: WriteOnce<&'static AddedNotifies>,
    /// HCCL's channel, on the hosted transport. The notifies' ids are then HCCL's indices.
    pub hosted: HostedChannel,
    /// On the hosted transport, the part of HCCL's buffer that has this rank's staging buffers.
    pub hccl_buffer: Range,
    /// A write or read of up to so many bytes is one task.
    pub max_sqe_bytes: u64,
    /// Whether a record is one write-value entry, or one call of a primitive.
    pub record_is_sqe: bool,
}

impl Endpoint {
    #[inline(always)]
    pub fn notify(&self, NotifyIndex(index): NotifyIndex) -> Result<NotifyPair> {
        match (self.local_notifies.get(index as usize), self.remote_notifies.get(index as usize)) {
            (Some(&id), Some(&address)) => Ok((id, address)),
            _ => self.added_notify(index),
        }
    }

    #[cold]
    #[inline(never)]
    fn added_notify(&self, index: u32) -> Result<NotifyPair> {
        let HostedChannel { handle, first_notify, notifies } = self.hosted;
        if handle != 0 {
            let missing = Fault::NoSuchNotify { index: index.into(), count: notifies.into() };
            let id = NotifyId(first_notify.wrapping_add(index));
            return if index < notifies { Ok((id, 0)) } else { Err(missing) };
        }
        let added = self.added.get().map_or(&[][..], |added| &added[..]);
        let found = added.get((index as usize).wrapping_sub(CHANNEL_NOTIFIES));
        found.and_then(WriteOnce::get).copied().ok_or_else(|| {
            let count = CHANNEL_NOTIFIES + added.iter().map_while(WriteOnce::get).count();
            Fault::NoSuchNotify { index: index.into(), count: count as u64 }
        })
    }

    /// All of the channel's notifies, each with its index.
    pub fn notifies(&self) -> impl Iterator<Item = (u32, NotifyPair)> {
        (0..MAX_CHANNEL_NOTIFIES as u32)
            .map_while(|index| Some((index, self.notify(NotifyIndex(index)).ok()?)))
    }
}

/// A way to move data and signals to a peer, in order with the other tasks of a queue.
///
/// Several threads may use one channel, but only the holder of the communicator's lock calls these.
pub trait Transport {
    /// Queues `steps` in order. They are valid, and may be of any length, including none. A whole
    /// list comes in one call, so that a transport with a doorbell of its own rings it once.
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit(&self, queue: Queue, end: &Endpoint, steps: &[Primitive]) -> Result;

    /// Makes the transfers that `queue` has submitted complete before its later ones start.
    fn fence(&self, queue: Queue, end: &Endpoint) -> Result;

    /// Makes `queue` wait for the transfers that a NIC is still working on.
    fn drain(&self, queue: Queue, end: &Endpoint) -> Result;
}
