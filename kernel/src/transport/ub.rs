//! The transport for an A5's UB. Every transfer and record is a WQE in the calling thread's jetty.
//!
//! A doorbell holds its thread until its last WQE has completed, so calls run in order. Within a
//! call, only the WQEs' flags order them.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU32};

use aicpu_shared::control::{CHANNEL_NOTIFIES, ChannelDescriptor, UbChannel};
use aicpu_shared::wqe::{Block, Flags, Peer, Place, Request, Sge, TOKEN_ID_BITS, TPN_BITS, Verb};

use super::interface::{Endpoint, Items, Order, Transport};
use super::primitive::Step;
use crate::queue::dma::Dma;
use crate::queue::posting::Posting;
use crate::queue::writer::Queue;
use crate::raw::check::check_width;
use crate::raw::jetty::Port;
use crate::{Fault, NotifyIndex, Primitive, Remote, Result};

const NO_TOKEN: u32 = u32::MAX;

/// Only the holder of the communicator's lock touches the atomics. They keep a `Channel` `Sync`.
pub struct Ub {
    /// A write of no bytes to the peer's inbox. It has the path, the peer's port and token value, and
    /// the token of our own inbox.
    template: Block,
    /// The address of eight bytes of the peer's that never change.
    constant: u64,
    /// The most bytes in one WQE, which are whole elements of every type.
    max_len: u64,
    pub port: Port,
    /// The token ids of the peer's outbox, constant and first notifies.
    outbox_token: u32,
    constant_token: u32,
    notify_tokens: [u32; CHANNEL_NOTIFIES],
    /// The token id for memory that no launch block lists. See [`Self::expect_token`].
    expected_token: AtomicU32,
    /// Which of a launch's remote ranges the last transfer outside the staging buffers was in.
    recent_range: AtomicU16,
}

pub fn token_id(id: u32) -> Result<u32> {
    check_width(id.into(), TOKEN_ID_BITS.into()).map(|_| id)
}

impl Ub {
    pub const fn unused() -> Self {
        Self {
            template: Block::EMPTY,
            constant: 0,
            max_len: 0,
            port: Port::FIRST,
            outbox_token: 0,
            constant_token: 0,
            notify_tokens: [0; _],
            expected_token: AtomicU32::new(NO_TOKEN),
            recent_range: AtomicU16::new(0),
        }
    }

    /// Checks the descriptor, and completes `end`.
    #[inline(never)]
    pub fn connect(end: &mut Endpoint, descriptor: &ChannelDescriptor) -> Result<Self> {
        let UbChannel { eid, tpn, port, max_len, token_value, constant, .. } = descriptor.ub;
        let UbChannel { inbox_token, outbox_token, constant_token, local_token, .. } =
            descriptor.ub;
        check_width(tpn.into(), TPN_BITS.into())?;
        if max_len < 8 {
            return Err(Fault::BadArgument { index: 7, value: max_len.into() });
        }
        end.remote_notifies = descriptor.remote.map(|notify| notify.address);
        let notify_tokens = descriptor.remote.map(|notify| notify.flag);
        token_id(
            notify_tokens.iter().fold(inbox_token | outbox_token | constant_token, |a, b| a | b),
        )?;
        // As in HCOMM, the local side has a valid token, whichever memory it is.
        let local = Sge { address: 0, len: 0, token_id: local_token };
        let template = Request {
            flags: Flags::LAST,
            peer: Peer::new(tpn, eid),
            remote: Place { address: end.inbox.address(), token_id: inbox_token, token_value },
            verb: Verb::Write { local, reduce: None, notify: None },
        };
        Ok(Self {
            template: template.build().0[0],
            constant,
            max_len: u64::from(max_len & !7),
            port: Port::new(port)?,
            outbox_token,
            constant_token,
            notify_tokens,
            ..Self::unused()
        })
    }

    pub fn peer(&self) -> Peer {
        self.template.peer()
    }

    /// Names the token of the next transfer, for a C kernel's registered memory.
    pub fn expect_token(&self, id: u32) {
        self.expected_token.store(id, Relaxed);
    }

    fn place(&self, address: u64, token_id: u32) -> Place {
        Place { address, token_id, ..self.template.remote() }
    }

    fn local(&self, address: u64, len: u32) -> Sge {
        Sge { address, len, token_id: self.template.local_token_id() }
    }

    /// Queues a plain write or read between `offset` in the peer's inbox and the address `local`, if
    /// it starts in the inbox and is one WQE. The rest is as for [`Queue::try_post`].
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn try_copy<const WRITES: bool, const FAST: bool>(
        &self,
        (queue, end): (Queue, &Endpoint),
        [offset, len, local]: [u64; 3],
    ) -> Option<bool> {
        if offset >= end.inbox.len() || len.wrapping_sub(1) >= self.max_len {
            return None;
        }
        queue.try_post::<FAST>(self.port, || self.template.filled(WRITES, [offset, local], len))
    }

    /// Finds the segment that holds some of the peer's memory.
    fn segment(&self, queue: Queue, end: &Endpoint, address: u64, len: u64) -> Result<Place> {
        let expected = Some(self.expected_token.load(Relaxed)).filter(|&id| id != NO_TOKEN);
        self.expect_token(NO_TOKEN);
        let peer = end.peer;
        let is_in = |buffer: Remote| address.wrapping_sub(buffer.address()) < buffer.len();
        let id = if is_in(end.inbox) {
            Some(self.template.remote().token_id)
        } else if is_in(end.outbox) {
            Some(self.outbox_token)
        } else {
            queue.batch.block.token_id(&self.recent_range, peer, address, len).or(expected)
        };
        Ok(self.place(address, id.ok_or(Fault::NoSegment { address, peer: peer.into() })?))
    }

    fn notify(&self, end: &Endpoint, index: NotifyIndex) -> Result<Place> {
        let (_, address) = end.notify(index)?;
        let first = self.notify_tokens.get(index.0 as usize).copied();
        Ok(self.place(address, first.or_else(|| Some(end.added(index.0)?.token_id)).unwrap_or(0)))
    }

    /// Writes the WQEs of one step. Its data has `flags`, but a notify always follows all before it.
    #[inline(never)]
    fn post(
        &self,
        (posting, queue, end): (&mut Posting, Queue, &Endpoint),
        &Step { dma, is_write, notify }: &Step,
        flags: Flags,
    ) -> Result {
        let notify = notify.map(|index| self.notify(end, index)).transpose()?;
        let (peer, flags) = (self.peer(), if notify.is_some() { Flags::ORDERED } else { flags });
        let Some(Dma { to, from, len, reduce }) = dma.filter(|dma| dma.len != 0) else {
            let record = notify.map(|remote| Request { flags, peer, remote, verb: Verb::RECORD });
            return record.map_or(Ok(()), |record| posting.push(&record.build()));
        };
        let (reduce, notify) = (reduce.map(|it| it.over_ub()), notify.map(|place| (place, 1)));
        let (remote, verb) = match is_write {
            true => (to, Verb::Write { local: self.local(from, 0), reduce, notify }),
            false => (from, Verb::Read { local: self.local(to, 0), reduce }),
        };
        let whole = Request { flags, peer, remote: self.segment(queue, end, remote, len)?, verb };
        let mut done = 0;
        while done < len {
            let piece = (len - done).min(self.max_len);
            posting.push(&whole.piece(done, piece as u32, done + piece == len).build())?;
            done += piece;
        }
        Ok(())
    }
}

impl Transport for Ub {
    fn submit_step(&self, queue: Queue, end: &Endpoint, step: &Step) -> Result {
        let mut posting = Posting::new(queue, self.port)?;
        let posted = self.post((&mut posting, queue, end), step, Flags::ORDERED);
        posting.finish(posted)
    }

    fn submit(&self, queue: Queue, end: &Endpoint, steps: &[Primitive]) -> Result {
        let mut posting = Posting::new(queue, self.port)?;
        let post = |step| self.post((&mut posting, queue, end), &Step::of(step)?, Flags::ORDERED);
        let posted = steps.iter().try_for_each(post);
        posting.finish(posted)
    }

    fn submit_items(
        &self,
        queue: Queue,
        end: &Endpoint,
        items: &mut dyn Items,
        order: Order,
    ) -> Result {
        let mut posting = Posting::new(queue, self.port)?;
        let flags = match order {
            Order::List => Flags::RELAXED,
            Order::Batch if posting.jetty.is_fenced() => Flags::ORDERED,
            Order::Batch => Flags::RELAXED | Flags::FENCE,
        };
        if order == Order::List {
            posting.continue_list(self.peer());
        }
        let posted = loop {
            let Some(item) = items.next_item().transpose() else { break Ok(()) };
            let posted = item
                .and_then(|step| self.post((&mut posting, queue, end), &Step::of(&step)?, flags));
            if posted.is_err() {
                break posted;
            }
        };
        if order == Order::List { posting.finish_list(posted) } else { posting.finish(posted) }
    }

    fn fence(&self, queue: Queue, _: &Endpoint) -> Result {
        Posting::new(queue, self.port).map(|posting| posting.jetty.fence())
    }

    /// A strong read is answered only once the writes before it are in the peer's memory.
    fn drain(&self, queue: Queue, _: &Endpoint) -> Result {
        let mut posting = Posting::new(queue, self.port)?;
        let verb = Verb::Read { local: self.local(posting.jetty.sink_address(), 8), reduce: None };
        let remote = self.place(self.constant, self.constant_token);
        let read = Request { flags: Flags::LAST, peer: self.peer(), remote, verb };
        let posted = posting.push(&read.build());
        posting.finish(posted)
    }
}
