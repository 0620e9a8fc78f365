//! Send and Recv.
//!
//! One end is active and moves the bytes over the link: the sender writes, except over PCIe, where
//! the receiver reads. The passive end owns the memory that is written or read. It signals ACK when
//! that memory is ready, and the active end signals DATA when it has finished with it.
//!
//! Over a link that can only write, the sender stages each slice too, and waits at the end until the
//! receiver has confirmed the last one.

use aicpu_shared::algorithms::piece_bytes;
use aicpu_shared::operator::{MAX_SLICE_BYTES, Protocol, SendRecv, Transfer};
use bitflags::bitflags;

use super::argument;
use crate::{
    Channel, DataType, Fault, Lane, Launch, LinkType, Local, NotifyIndex, Remote, Result, Thread,
};

/// How a message travels. This is the host's `Protocol`, plus what a kernel needs to carry it out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Route<'a> {
    /// In slices through a staging buffer.
    OpBase,
    /// In slices that alternate between the two halves of a staging buffer, so that two are in
    /// flight.
    Pipelined,
    /// Directly between the two ranks' buffers. The end that moves the bytes needs the peer's
    /// buffer.
    Offload(Option<Remote<'a>>),
}

/// Sends `data` to `peer`, whose kernel calls [`recv`] with the same length, type and route. Both
/// hosts must have asked for the channels with `KernelCall::messages`.
#[inline(always)]
pub fn send(
    launch: &Launch,
    thread: Thread,
    peer: u32,
    data: Local,
    data_type: DataType,
    route: Route,
) -> Result {
    End::new(launch, peer, true)?.run(launch, thread, data, data_type, route)
}

/// Receives into `data` from `peer`, whose kernel calls [`send`].
#[inline(always)]
pub fn recv(
    launch: &Launch,
    thread: Thread,
    peer: u32,
    data: Local,
    data_type: DataType,
    route: Route,
) -> Result {
    End::new(launch, peer, false)?.run(launch, thread, data, data_type, route)
}

/// See [`SendRecv`].
#[inline(always)]
pub fn send_recv_entry(launch: &Launch, args: &SendRecv) -> Result {
    let Transfer { peer, sending, data_type, protocol, .. } = args.transfer;
    let protocol = argument(3, protocol, Protocol::from_code)?;
    let (end, data) = (End::new(launch, peer, sending != 0)?, launch.local(0)?);
    launch.name(data, "message");
    let data_type = argument(2, data_type, DataType::from_code)?;
    if args.thread.0 == 0 && protocol == Protocol::OpBase {
        return end.run(launch, launch.main(), data, data_type, Route::OpBase);
    }
    let route = match protocol {
        Protocol::Offload => Route::Offload(launch.remote(0, peer).ok()),
        Protocol::Pipelined => Route::Pipelined,
        _ => Route::OpBase,
    };
    let main = launch.main();
    if args.thread.0 == 0 {
        return end.follow(launch, main, data, data_type, &route);
    }
    let thread = launch.thread(args.thread)?;
    start(main, thread)?;
    end.follow(launch, thread, data, data_type, &route)?;
    join(main, thread)
}

/// Makes `thread` wait, on notify 0, for the tasks that `main` has queued so far.
#[inline(never)]
pub(super) fn start(main: Thread, thread: Thread) -> Result {
    main.record(thread, NotifyIndex(0))?;
    thread.wait(NotifyIndex(0))
}

/// Makes `main` wait, on notify 0, for the tasks that `thread` has queued so far. This wait has no
/// timeout: the thread may have many slices to go, and each of its own waits has one.
#[inline(never)]
pub(super) fn join(main: Thread, thread: Thread) -> Result {
    thread.record(main, NotifyIndex(0))?;
    main.wait_id(main.notify(NotifyIndex(0))?, crate::Timeout::Never)
}

bitflags! {
    /// These share a byte, so that an [`End`] fits in two registers.
    #[derive(Clone, Copy, PartialEq)]
    struct Role: u8 {
        const SENDING = 1;
        /// The receiver reads, as opposed to the sender writing.
        const READING = 2;
        /// See [`Launch::has_write_only_links`].
        const WRITE_ONLY = 4;
    }
}

/// This rank's end of a message.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    channel: Channel<'a>,
    role: Role,
}

impl<'a> End<'a> {
    #[inline(always)]
    pub fn new(launch: &Launch<'a>, peer: u32, sending: bool) -> Result<Self> {
        let channel =
            launch.message_channel(peer, if sending { Lane::Send } else { Lane::Recv })?;
        Ok(Self::over(launch, channel, sending, channel.link() == LinkType::Pcie))
    }

    /// An end at which the receiver reads if it `prefers_reading` and the link can read.
    #[inline(always)]
    pub fn over(
        launch: &Launch,
        channel: Channel<'a>,
        sending: bool,
        prefers_reading: bool,
    ) -> Self {
        let mut role = if channel.link() == LinkType::Roce && launch.has_write_only_links() {
            Role::WRITE_ONLY
        } else if prefers_reading {
            Role::READING
        } else {
            Role::empty()
        };
        role.set(Role::SENDING, sending);
        Self { channel, role }
    }

    #[inline(always)]
    fn is(self, role: Role) -> bool {
        self.role.contains(role)
    }

    #[inline(always)]
    fn is_active(self) -> bool {
        self.is(Role::SENDING) != self.is(Role::READING)
    }

    #[inline(always)]
    fn run<'c: 'a>(
        self,
        launch: &Launch<'c>,
        thread: Thread,
        data: Local<'a>,
        data_type: DataType,
        route: Route,
    ) -> Result {
        // A small message cannot start until its sender's tasks are queued, so those are inline.
        if self.role == Role::SENDING && matches!(route, Route::OpBase) {
            let message = self.staged(launch, data, data_type, false)?;
            if message.is_one_handshake() {
                return self.slice_tasks(thread, false, data, message.peers.slice(0, data.len())?);
            }
        }
        self.follow(launch, thread, data, data_type, &route)
    }

    /// Queues a message of any size, from either end.
    #[inline(never)]
    fn follow<'c: 'a>(
        self,
        launch: &Launch<'c>,
        thread: Thread,
        data: Local<'a>,
        data_type: DataType,
        route: &Route,
    ) -> Result {
        let pipelined = match *route {
            Route::Offload(peer_data) => return self.direct(thread, data, peer_data),
            Route::Pipelined => true,
            Route::OpBase => false,
        };
        let mut message = self.staged(launch, data, data_type, pipelined)?;
        while !message.is_done() {
            message.next_slice(thread)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn move_bytes(self, thread: Thread, data: Local, peer_data: Remote) -> Result {
        if self.is(Role::SENDING) {
            thread.write(self.channel, peer_data, data)
        } else {
            thread.read(self.channel, data, peer_data)
        }
    }

    /// The active end's tasks for one slice, which uses this `half` of the peer's buffer.
    #[inline(always)]
    fn slice_tasks(self, thread: Thread, half: bool, data: Local, peer_data: Remote) -> Result {
        thread.wait_peer(self.channel, ready(half))?;
        self.move_bytes(thread, data, peer_data)?;
        thread.record_peer(self.channel, finished(half))
    }

    /// The passive end's tasks for a message of one slice.
    #[inline(always)]
    fn lend_once(self, thread: Thread, data: Local, staging: Local) -> Result {
        if self.is(Role::SENDING) {
            thread.copy(staging, data)?;
        }
        thread.record_peer(self.channel, NotifyIndex::ACK)?;
        thread.wait_peer(self.channel, NotifyIndex::DATA)?;
        if self.is(Role::SENDING) { Ok(()) } else { thread.copy(data, staging) }
    }

    /// Long messages call this, `record` and `copy` out of line, which keeps their code small.
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn wait(self, thread: Thread, index: NotifyIndex) -> Result {
        thread.wait_peer(self.channel, index)
    }

    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn record(self, thread: Thread, index: NotifyIndex) -> Result {
        thread.record_peer(self.channel, index)
    }

    #[inline(never)]
    fn direct(self, thread: Thread, data: Local, peer_data: Option<Remote>) -> Result {
        if data.is_empty() {
            return Ok(());
        }
        if !self.is_active() {
            thread.record_peer(self.channel, NotifyIndex::ACK)?;
            return thread.wait_peer(self.channel, NotifyIndex::DATA);
        }
        let peer_data = peer_data.ok_or(Fault::MissingArgument { index: 0, count: 0 })?;
        if peer_data.len() != data.len() {
            return Err(Fault::LengthMismatch { destination: peer_data.len(), source: data.len() });
        }
        thread.wait_peer(self.channel, NotifyIndex::ACK)?;
        for (own, peers) in data.chunks(MAX_SLICE_BYTES).zip(peer_data.chunks(MAX_SLICE_BYTES)) {
            self.move_bytes(thread, own, peers)?;
        }
        thread.record_peer(self.channel, NotifyIndex::DATA)
    }

    /// Prepares a staged transfer. Both ends size their slices by the smaller of their staging
    /// buffers, so they agree.
    #[inline(always)]
    pub fn staged<'c: 'a>(
        self,
        launch: &Launch<'c>,
        data: Local<'a>,
        data_type: DataType,
        pipelined: bool,
    ) -> Result<Staged<'a>> {
        let (own, peers) = if self.is(Role::READING) {
            (launch.outbox(), self.channel.outbox())
        } else if self.is(Role::WRITE_ONLY | Role::SENDING) {
            (launch.outbox(), self.channel.inbox())
        } else {
            (launch.inbox(), self.channel.inbox())
        };
        let pipelined = pipelined && !self.is(Role::WRITE_ONLY);
        let slice = piece_bytes(own.len().min(peers.len()) >> u32::from(pipelined), data_type)?;
        Ok(Staged { end: self, data, own, peers, slice, pipelined, offset: 0, half: false })
    }
}

/// The notify by which the passive end says that a half of its buffer is ready.
#[inline(always)]
fn ready(half: bool) -> NotifyIndex {
    NotifyIndex(2 * u32::from(half))
}

/// The notify by which the active end says that it has finished with that half.
#[inline(always)]
fn finished(half: bool) -> NotifyIndex {
    NotifyIndex(2 * u32::from(half) + 1)
}

#[inline(never)]
#[cfg_attr(feature = "traced", track_caller)]
fn copy(thread: Thread, destination: Local, source: Local) -> Result {
    thread.copy(destination, source)
}

/// A message on its way through a staging buffer.
pub(super) struct Staged<'a> {
    end: End<'a>,
    data: Local<'a>,
    own: Local<'a>,
    peers: Remote<'a>,
    slice: u64,
    /// Whether two slices are in flight, each with its own half of the buffer and pair of notifies.
    pipelined: bool,
    offset: u64,
    /// Whether the next slice uses the second half.
    half: bool,
}

impl Staged<'_> {
    /// The most tasks that one slice takes when it is not pipelined.
    pub const TASKS_PER_SLICE: u64 = 4;

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.offset >= self.data.len()
    }

    /// Whether the whole message is one slice, with one ACK and one DATA.
    #[inline(always)]
    fn is_one_handshake(&self) -> bool {
        self.data.len().wrapping_sub(1) < self.slice && !self.end.is(Role::WRITE_ONLY)
    }

    /// Queues the next slice over a link that can only write.
    #[cold]
    #[inline(never)]
    fn next_written_slice(&mut self, thread: Thread) -> Result {
        const CONFIRMED: NotifyIndex = NotifyIndex(2);
        let (end, piece) = (self.end, self.data.chunk(self.offset, self.slice));
        let staging = self.own.slice(0, piece.len())?;
        self.offset += self.slice;
        if end.is(Role::SENDING) {
            end.wait(thread, NotifyIndex::ACK)?;
            copy(thread, staging, piece)?;
            let slot = self.peers.slice(0, piece.len())?;
            thread.write_with_notify(end.channel, slot, staging, NotifyIndex::DATA)?;
            return if self.is_done() { end.wait(thread, CONFIRMED) } else { Ok(()) };
        }
        end.record(thread, NotifyIndex::ACK)?;
        end.wait(thread, NotifyIndex::DATA)?;
        if self.is_done() {
            end.record(thread, CONFIRMED)?;
        }
        copy(thread, piece, staging)
    }

    #[inline(never)]
    pub fn next_slice(&mut self, thread: Thread) -> Result {
        if self.end.is(Role::WRITE_ONLY) {
            return self.next_written_slice(thread);
        }
        let Self { end, offset, slice, half, .. } = *self;
        self.offset += slice;
        let (piece, start) = (self.data.chunk(offset, slice), u64::from(half) * slice);
        self.half ^= self.pipelined;
        if end.is_active() {
            return end.slice_tasks(thread, half, piece, self.peers.slice(start, piece.len())?);
        }

        let staging = self.own.slice(start, piece.len())?;
        if self.is_one_handshake() {
            return end.lend_once(thread, piece, staging);
        }
        let in_flight = slice << u32::from(self.pipelined);
        if end.is(Role::SENDING) {
            if offset >= in_flight {
                end.wait(thread, finished(half))?;
            }
            copy(thread, staging, piece)?;
            end.record(thread, ready(half))?;
            if self.is_done() {
                if self.pipelined {
                    end.wait(thread, finished(!half))?;
                }
                end.wait(thread, finished(half))?;
            }
        } else {
            if offset == 0 {
                end.record(thread, ready(false))?;
                if self.pipelined {
                    end.record(thread, ready(true))?;
                }
            }
            end.wait(thread, finished(half))?;
            copy(thread, piece, staging)?;
            if offset + in_flight < self.data.len() {
                end.record(thread, ready(half))?;
            }
        }
        Ok(())
    }
}
