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
pub fn send_recv_entry(launch: &Launch, args: &SendRecv) -> Result {
    let Transfer { peer, sending, data_type, protocol, .. } = args.transfer;
    let route = match argument(3, protocol, Protocol::from_code)? {
        Protocol::Offload => Route::Offload(launch.remote(0, peer).ok()),
        Protocol::Pipelined => Route::Pipelined,
        _ => Route::OpBase,
    };
    let (end, data) = (End::new(launch, peer, sending != 0)?, launch.local(0)?);
    launch.name(data, "message");
    let data_type = argument(2, data_type, DataType::from_code)?;
    let main = launch.main();
    let thread = if args.thread.0 == 0 { main } else { launch.thread(args.thread)? };
    if args.thread.0 != 0 {
        start(main, thread)?;
    }
    end.run(launch, thread, data, data_type, route)?;
    if args.thread.0 != 0 { join(main, thread) } else { Ok(()) }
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

/// This rank's end of a message.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    channel: Channel<'a>,
    sending: bool,
    /// Whether the receiver reads, as opposed to the sender writing.
    reading: bool,
    /// See [`Launch::has_write_only_links`].
    write_only: bool,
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
        let write_only = channel.link() == LinkType::Roce && launch.has_write_only_links();
        Self { channel, sending, reading: prefers_reading && !write_only, write_only }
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
        let pipelined = match route {
            Route::Offload(peer_data) => return self.direct(thread, data, peer_data),
            Route::Pipelined => !self.write_only,
            Route::OpBase => false,
        };
        let mut message = self.staged(launch, data, data_type, pipelined)?;
        while !message.is_done() {
            message.next_slice(thread)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn is_active(self) -> bool {
        self.sending != self.reading
    }

    #[inline(always)]
    fn move_bytes(self, thread: Thread, data: Local, peer_data: Remote) -> Result {
        if self.sending {
            thread.write(self.channel, peer_data, data)
        } else {
            thread.read(self.channel, data, peer_data)
        }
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
        let (own, peers) = if self.reading {
            (launch.outbox(), self.channel.outbox())
        } else if self.write_only && self.sending {
            (launch.outbox(), self.channel.inbox())
        } else {
            (launch.inbox(), self.channel.inbox())
        };
        let slice = piece_bytes(own.len().min(peers.len()) >> u32::from(pipelined), data_type)?;
        Ok(Staged { end: self, data, own, peers, slice, pipelined, offset: 0, half: 0 })
    }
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
    half: u32,
}

impl Staged<'_> {
    /// The most tasks that one slice takes when it is not pipelined.
    pub const TASKS_PER_SLICE: u64 = 4;

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.offset >= self.data.len()
    }

    /// Queues the next slice over a link that can only write.
    #[cold]
    #[inline(never)]
    fn next_written_slice(&mut self, thread: Thread) -> Result {
        const CONFIRMED: NotifyIndex = NotifyIndex(2);
        let (channel, piece) = (self.end.channel, self.data.chunk(self.offset, self.slice));
        let staging = self.own.slice(0, piece.len())?;
        self.offset += self.slice;
        if self.end.sending {
            thread.wait_peer(channel, NotifyIndex::ACK)?;
            thread.copy(staging, piece)?;
            let slot = self.peers.slice(0, piece.len())?;
            thread.write_with_notify(channel, slot, staging, NotifyIndex::DATA)?;
            return if self.is_done() { thread.wait_peer(channel, CONFIRMED) } else { Ok(()) };
        }
        thread.record_peer(channel, NotifyIndex::ACK)?;
        thread.wait_peer(channel, NotifyIndex::DATA)?;
        if self.is_done() {
            thread.record_peer(channel, CONFIRMED)?;
        }
        thread.copy(piece, staging)
    }

    #[inline(never)]
    pub fn next_slice(&mut self, thread: Thread) -> Result {
        if self.end.write_only {
            return self.next_written_slice(thread);
        }
        let Self { end, offset, slice, half, .. } = *self;
        let (ready, finished) =
            (|half: u32| NotifyIndex(2 * half), |half: u32| NotifyIndex(2 * half + 1));
        let piece = self.data.chunk(offset, slice);
        let start = u64::from(half) * slice;
        self.offset += slice;
        self.half ^= u32::from(self.pipelined);
        if end.is_active() {
            thread.wait_peer(end.channel, ready(half))?;
            end.move_bytes(thread, piece, self.peers.slice(start, piece.len())?)?;
            return thread.record_peer(end.channel, finished(half));
        }

        let staging = self.own.slice(start, piece.len())?;
        let in_flight = slice << u32::from(self.pipelined);
        let both_halves = self.pipelined && self.data.len() > slice;
        if end.sending {
            if offset >= in_flight {
                thread.wait_peer(end.channel, finished(half))?;
            }
            thread.copy(staging, piece)?;
            thread.record_peer(end.channel, ready(half))?;
            if self.is_done() {
                if both_halves {
                    thread.wait_peer(end.channel, finished(half ^ 1))?;
                }
                thread.wait_peer(end.channel, finished(half))?;
            }
        } else {
            if offset == 0 {
                (0..=u32::from(both_halves))
                    .try_for_each(|half| thread.record_peer(end.channel, ready(half)))?;
            }
            thread.wait_peer(end.channel, finished(half))?;
            thread.copy(piece, staging)?;
            if offset + in_flight < self.data.len() {
                thread.record_peer(end.channel, ready(half))?;
            }
        }
        Ok(())
    }
}
