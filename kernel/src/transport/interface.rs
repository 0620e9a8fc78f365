//! What a transport must provide.

use aicpu_shared::control::{CHANNEL_NOTIFIES, HostedChannel, MAX_CHANNEL_NOTIFIES, layout};
use aicpu_shared::launch::Range;

use super::primitive::Step;
use crate::queue::writer::Queue;
use crate::raw::once::WriteOnce;
use crate::{Fault, LinkType, NotifyId, NotifyIndex, Primitive, Remote, Result};

/// One of this end's notifies, and the address of the peer's with the same index.
pub type NotifyPair = (NotifyId, u64);

/// A [`NotifyPair`] that the host has added to a channel.
#[derive(Clone, Copy)]
pub struct AddedNotify {
    pub id: NotifyId,
    pub address: u64,
    /// Over UB, the token id of that address.
    pub token_id: u32,
}

/// The notifies that the host has added to a channel. They are set in order.
pub type AddedNotifies = [WriteOnce<AddedNotify>; MAX_CHANNEL_NOTIFIES - CHANNEL_NOTIFIES];
const _: () = assert!(size_of::<AddedNotifies>() as u64 <= layout::ADDED_NOTIFIES_BYTES);

/// The part of a channel's state that is the same for every transport.
///
/// The last two fields say which calls are a single task. `Channel` queues those inline, and passes
/// all others to the [`Transport`]. A call needs that one comparison anyway, so UB, which
/// sets 0 and `false`, makes mapped channels no slower.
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
        self.added(index).map(|added| (added.id, added.address)).ok_or_else(|| {
            let count = (CHANNEL_NOTIFIES as u32..u32::MAX).find(|&it| self.added(it).is_none());
            Fault::NoSuchNotify { index: index.into(), count: count.unwrap_or(0).into() }
        })
    }

    /// The notify with this index, if it is one that the host has added.
    pub fn added(&self, index: u32) -> Option<&AddedNotify> {
        self.added.get()?.get((index as usize).wrapping_sub(CHANNEL_NOTIFIES))?.get()
    }

    /// All of the channel's notifies, each with its index.
    pub fn notifies(&self) -> impl Iterator<Item = (u32, NotifyPair)> {
        (0..MAX_CHANNEL_NOTIFIES as u32)
            .map_while(|index| Some((index, self.notify(NotifyIndex(index)).ok()?)))
    }
}

/// The steps of a list that is too long to be held at once.
pub trait Items {
    #[cfg_attr(feature = "traced", track_caller)]
    fn next_item(&mut self) -> Result<Option<Primitive<'_>>>;
}

/// How much order the [`Items`] of one call need. All end before the thread's next other task starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// None, nor any with the lists just before, unless a fence has come since.
    List,
    /// That of `HcommBatchTransferOnThread`: a write follows the reads before it, and a notify follows
    /// everything. After a fence, all are in order.
    Batch,
}

/// A way to move data and signals to a peer, in order with the other tasks of a queue.
///
/// Several threads may use one channel, but only the holder of the communicator's lock calls these.
pub trait Transport {
    /// Queues a step, which may be of any length, including none.
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit_step(&self, queue: Queue, end: &Endpoint, step: &Step) -> Result;

    /// Queues valid `steps` in order. They come in one call, so that a transport with a doorbell of
    /// its own rings it once.
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit(&self, queue: Queue, end: &Endpoint, steps: &[Primitive]) -> Result {
        for step in steps {
            self.submit_step(queue, end, &Step::of(step)?)?;
        }
        Ok(())
    }

    /// As [`submit`](Self::submit), for steps that may pass each other. Those before an invalid one
    /// stay queued.
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit_items(
        &self,
        queue: Queue,
        end: &Endpoint,
        items: &mut dyn Items,
        _: Order,
    ) -> Result {
        while let Some(step) = items.next_item()? {
            self.submit_step(queue, end, &Step::of(&step)?)?;
        }
        Ok(())
    }

    /// Makes the transfers that `queue` has submitted complete before its later ones start.
    fn fence(&self, queue: Queue, end: &Endpoint) -> Result;

    /// Makes `queue` wait until its writes are in the peer's memory.
    #[cfg_attr(feature = "traced", track_caller)]
    fn drain(&self, queue: Queue, end: &Endpoint) -> Result;
}
