//! The connection to one peer, and the choice of its transport.

use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor, LANES, NotifyDescriptor, layout};
use aicpu_shared::launch::Range;
use aicpu_shared::operator::{batch_lane, send_lane};

use super::hosted::{Hosted, check_step, check_transfer};
use super::interface::{AddedNotifies, AddedNotify, Endpoint, Transport};
use super::mapped::Mapped;
use super::primitive::Step;
use super::ub::{self, Ub};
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
    /// On other transports it accepts no transfer, so its fast path need not look at `connection`.
    ub: Ub,
}

/// A channel's transport. Each channel has its own, so one communicator can mix them.
enum Connection {
    Mapped(Mapped),
    Ub,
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
            return Ok(Self { end, connection: Connection::Hosted(hosted), ub: Ub::unused() });
        }
        for (id, notify) in end.local_notifies.iter_mut().zip(&descriptor.local) {
            *id = NotifyId::open(notify, generation, true)?;
        }
        if descriptor.ub.max_len != 0 {
            let ub = Ub::connect(&mut end, descriptor)?;
            return Ok(Self { end, connection: Connection::Ub, ub });
        }
        let mapped = Mapped::connect(&mut end, descriptor, (device, generation), one)?;
        Ok(Self { end, connection: Connection::Mapped(mapped), ub: Ub::unused() })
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
            let (address, token_id) = match self.connection {
                Connection::Mapped(_) => (Mapped::address_of(&remote, device)?, 0),
                Connection::Ub => (remote.address, ub::token_id(remote.flag)?),
                Connection::Hosted(_) => return Err(Fault::BadArgument { index: 4, value: count }),
            };
            let pair =
                AddedNotify { id: NotifyId::open(&local, device.1, true)?, address, token_id };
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
            Connection::Ub => &self.0.ub,
            Connection::Hosted(hosted) => hosted,
        }
    }

    /// The state of a channel over UB.
    #[inline(always)]
    pub(crate) fn ub(self) -> Option<&'a Ub> {
        matches!(self.0.connection, Connection::Ub).then_some(&self.0.ub)
    }

    /// Refuses a step that is not valid on this channel.
    pub(crate) fn check(self, step: &Primitive) -> Result {
        let checked = Step::of(step)?;
        checked.notify.map(|index| self.end().notify(index)).transpose()?;
        step.check_peer(self.peer())?;
        if let Connection::Hosted(_) = self.0.connection {
            check_step(self.end(), &checked)
        } else {
            Ok(())
        }
    }

    /// Queues one write or read: inline if `dma` is a single task, and otherwise as `step`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn copy(self, queue: Queue, dma: Dma, step: Primitive) -> Result {
        step.check_peer(self.peer())?;
        if !dma.is_one_sqe(self.end().max_sqe_bytes) {
            return match step {
                Primitive::Write { destination, source, reduce: None, .. } => {
                    queue.outcome(self.copy_plain::<true>(queue, destination, source.address()))
                }
                Primitive::Read { destination, source, reduce: None } => {
                    queue.outcome(self.copy_plain::<false>(queue, source, destination.address()))
                }
                _ => self.submit_step(
                    queue,
                    &Step { dma: Some(dma), is_write: step.is_write(), notify: None },
                ),
            };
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

    /// Queues a plain write or read, between `remote` and the address `local`, that is not one SQE.
    /// Over UB that is every one. So its operands stay in registers, its only calls are in tail
    /// position, and it returns whether it has succeeded, as a slow path does.
    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn copy_plain<const WRITES: bool>(self, queue: Queue, remote: Remote, local: u64) -> bool {
        let (offset, len) = (self.inbox().offset_of(remote), remote.len());
        match self.0.ub.try_copy::<WRITES, true>((queue, self.end()), [offset, len, local]) {
            Some(done) => done,
            None => self.copy_plain_slowly::<WRITES>(queue, offset, len, local),
        }
    }

    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn copy_plain_slowly<const WRITES: bool>(
        self,
        queue: Queue,
        offset: u64,
        len: u64,
        local: u64,
    ) -> bool {
        if let Some(done) =
            self.0.ub.try_copy::<WRITES, false>((queue, self.end()), [offset, len, local])
        {
            return done;
        }
        let remote = self.inbox().address().wrapping_add(offset);
        let (to, from) = if WRITES { (remote, local) } else { (local, remote) };
        let dma = Some(Dma { to, from, len, reduce: None });
        queue
            .batch
            .succeeded(self.submit_step(queue, &Step { dma, is_write: WRITES, notify: None }))
    }

    /// Queues a record of the peer's notify.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn record(self, queue: Queue, index: NotifyIndex) -> Result {
        let (id, address) = self.end().notify(index)?;
        if !self.end().record_is_sqe {
            return self.submit_record(queue, index);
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
    fn submit_record(self, queue: Queue, index: NotifyIndex) -> Result {
        self.submit_step(queue, &Step { dma: None, is_write: false, notify: Some(index) })
    }

    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit_step(self, queue: Queue, step: &Step) -> Result {
        self.transport().submit_step(queue, self.end(), step)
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
