//! The connection to one peer, and the choice of its transport.

use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor, LANES, NotifyDescriptor, layout};
use aicpu_shared::launch::Range;
use aicpu_shared::operator::{batch_lane, send_lane};

use super::hosted::{Hosted, check_transfer};
use super::interface::{AddedNotifies, Endpoint, Transport};
use super::mapped::Mapped;
use crate::queue::dma::Dma;
use crate::queue::writer::Queue;
use crate::raw::check::expect_stamp;
use crate::raw::driver::LocalDevice;
use crate::raw::once::WriteOnce;
use crate::{Fault, Generation, LinkType, Local, NotifyId, NotifyIndex, Primitive, Remote, Result};

/// The channels to one peer, by lane. Each is written once, so connecting needs no lock
/// while an operation runs.
pub type PeerChannels = [WriteOnce<ChannelState>; LANES as usize];
const _: () = assert!(size_of::<WriteOnce<ChannelState>>() as u64 <= layout::CHANNEL_BYTES);

/// What the kernel keeps for a channel.
pub struct ChannelState {
    end: Endpoint,
    connection: Connection,
}

/// A channel's transport. Each channel has its own, so one communicator can mix them.
enum Connection {
    Mapped(Mapped),
    Hosted(Hosted),
}

impl ChannelState {
    /// Checks a descriptor and sets up its transport. `inbox` and `outbox` are the staging
    /// buffers that it names, `one` is the address of a `u32` that is 1, and `hccl_buffer` is for
    /// [`Endpoint::hccl_buffer`].
    pub fn connect(
        descriptor: &ChannelDescriptor,
        [inbox, outbox]: [Remote<'static>; 2],
        (device, generation): (LocalDevice, Generation),
        (one, hccl_buffer): (u64, Range),
    ) -> Result<Self> {
        expect_stamp(descriptor.stamp, ChannelDescriptor::STAMP)?;
        let ChannelDescriptor { peer, link, .. } = *descriptor;
        let known_link = u8::try_from(link).ok().and_then(LinkType::from_code);
        let mut end = Endpoint {
            peer,
            link: known_link.ok_or(Fault::BadArgument { index: 3, value: link.into() })?,
            inbox,
            outbox,
            local_notifies: [NotifyId(0); _],
            remote_notifies: [0; _],
            added: WriteOnce::empty(),
            hosted: descriptor.hosted,
            hccl_buffer,
            max_sqe_bytes: 0,
            record_is_sqe: false,
        };
        if end.hosted.handle != 0 {
            let hosted = Hosted::connect(&mut end);
            return Ok(Self { end, connection: Connection::Hosted(hosted) });
        }
        for (id, notify) in end.local_notifies.iter_mut().zip(&descriptor.local) {
            *id = NotifyId::open(notify, generation, true)?;
        }
        let mapped = Mapped::connect(&mut end, descriptor, (device, generation), one)?;
        Ok(Self { end, connection: Connection::Mapped(mapped) })
    }

    /// Adds the notifies that the channel lacks among those in `descriptors`, which is
    /// [`ChannelDescriptor::added`]. `empty` makes their table, the first time.
    pub fn add_notifies(
        &self,
        descriptors: Local,
        device: (LocalDevice, Generation),
        empty: impl FnOnce() -> &'static AddedNotifies,
    ) -> Result {
        const SIZE: u64 = size_of::<[NotifyDescriptor; 2]>() as u64;
        let count = descriptors.len() / SIZE;
        if count > 0 && self.end.added.get().is_none() {
            self.end.added.set(empty());
        }
        for index in self.end.notifies().count().saturating_sub(CHANNEL_NOTIFIES) as u64..count {
            let [local, remote]: [NotifyDescriptor; 2] = descriptors.load(index * SIZE)?;
            let address = match self.connection {
                Connection::Mapped(_) => Mapped::address_of(&remote, device)?,
                Connection::Hosted(_) => return Err(Fault::BadArgument { index: 4, value: count }),
            };
            let pair = (NotifyId::open(&local, device.1, true)?, address);
            let added = self.end.added.get().and_then(|added| added.get(index as usize)?.set(pair));
            added.ok_or(Fault::BadArgument { index: 4, value: count })?;
        }
        Ok(())
    }
}

/// A connection between this rank and one peer, with four notifies at each end, or as many as
/// the host has asked for. A [`Thread`](crate::Thread) transfers data and signals through it.
#[derive(Clone, Copy)]
pub struct Channel<'a>(pub(crate) &'a ChannelState);

impl<'a> Channel<'a> {
    /// The rank at the other end.
    #[inline(always)]
    pub fn peer(self) -> u32 {
        self.end().peer
    }

    /// The kind of link that the channel runs over.
    #[inline(always)]
    pub fn link(self) -> LinkType {
        self.end().link
    }

    /// The peer's staging buffer for data that other ranks write to it.
    #[inline(always)]
    pub fn inbox(self) -> Remote<'a> {
        self.end().inbox
    }

    /// The peer's staging buffer for data that other ranks read from it. It may be the same
    /// memory as the inbox.
    #[inline(always)]
    pub fn outbox(self) -> Remote<'a> {
        self.end().outbox
    }

    #[inline(always)]
    pub(crate) fn end(self) -> &'a Endpoint {
        &self.0.end
    }

    #[inline(always)]
    pub(crate) fn transport(self) -> &'a dyn Transport {
        match &self.0.connection {
            Connection::Mapped(mapped) => mapped,
            Connection::Hosted(hosted) => hosted,
        }
    }

    /// Refuses a step that is not valid on this channel.
    pub(crate) fn check(self, step: &Primitive) -> Result {
        let (_, notify) = step.parts()?;
        notify.map(|index| self.end().notify(index)).transpose()?;
        step.check_peer(self.peer())
    }

    /// Queues one write or read: inline if `dma` is a single task, and otherwise as `step`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn copy(self, queue: Queue, dma: Dma, step: Primitive) -> Result {
        step.check_peer(self.peer())?;
        if !dma.is_one_sqe(self.end().max_sqe_bytes) {
            return self.submit_one(queue, &[step]);
        }
        queue.task::<8>(
            dma.builder(self.link()),
            #[inline(always)]
            move |thread| {
                check_transfer(self.end(), step.is_write(), dma)?;
                thread.transfer(self.end().hosted.handle, step.is_write(), dma.operands())
            },
        )
    }

    /// Queues a record of the peer's notify.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn record(self, queue: Queue, index: NotifyIndex) -> Result {
        let (id, address) = self.end().notify(index)?;
        if !self.end().record_is_sqe {
            return self.submit_one(queue, &[Primitive::Record(index)]);
        }
        queue.task::<4>(
            move |encoder| encoder.write_value(address, 1),
            |thread| thread.record_peer(self.end().hosted.handle, id.0),
        )
    }

    /// Queues a wait for this end's notify, with the launch's notify timeout.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn wait(self, queue: Queue, index: NotifyIndex) -> Result {
        let ((id, _), batch) = (self.end().notify(index)?, queue.batch);
        queue.task::<2>(
            move |encoder| encoder.wait(id.0, batch.notify_timeout.get()),
            |thread| {
                thread.wait_peer(
                    self.end().hosted.handle,
                    id.0,
                    batch.notify_timeout.get().seconds(),
                )
            },
        )
    }

    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit_one(self, queue: Queue, step: &[Primitive; 1]) -> Result {
        self.transport().submit(queue, self.end(), step)
    }
}

/// A kind of point-to-point message. Each kind has its own [`Channel`] to a peer, so unrelated
/// calls cannot complete each other's handshakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lane {
    /// This rank's Send. The peer's end is its `Recv`.
    Send,
    /// This rank's Recv.
    Recv,
    /// This rank's sends in a BatchSendRecv. The peer's end is its `BatchRecv`.
    BatchSend,
    /// This rank's receives in a BatchSendRecv.
    BatchRecv,
}

impl Lane {
    /// The number under which the host connected this lane.
    #[inline(always)]
    pub(crate) fn number(self, rank: u32, peer: u32) -> u32 {
        match self {
            Self::Send => send_lane(rank, peer),
            Self::Recv => send_lane(peer, rank),
            Self::BatchSend => batch_lane(rank, peer),
            Self::BatchRecv => batch_lane(peer, rank),
        }
    }
}
