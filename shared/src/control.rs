//! The entry points that set a communicator up and watch it, and the descriptors they read.
//!
//! The host launches them one at a time on a stream of its own. Each leaves its result in the
//! communicator's [`Status`].

pub use crate::ThreadId;
use crate::launch::{Range, Stamp, entry_points};
use crate::status::{Log, PanicNote, Status};
use crate::wqe::Eid;

/// The offsets of the parts of a communicator's device memory. No two writers share a cache line.
pub mod layout {
    use super::{LANES, Log, PanicNote, Status};

    /// The [`Status`].
    pub const STATUS: u64 = 0;
    /// The [`PanicNote`].
    pub const PANIC: u64 = (size_of::<Status>() as u64).next_multiple_of(64);
    /// The [`Log`].
    pub const LOG: u64 = PANIC + (size_of::<PanicNote>() as u64).next_multiple_of(64);
    /// A `u32` that a hosted thread sets to show that its earlier tasks have run.
    pub const DRAINED: u64 = LOG + (size_of::<Log>() as u64).next_multiple_of(64);
    /// The kernel's own state.
    pub const STATE: u64 = DRAINED + 64;
    /// The kernel's table of channels.
    pub const CHANNELS: u64 = STATE + (40 << 10);
    /// Room for one channel in that table.
    pub const CHANNEL_BYTES: u64 = 288;
    /// Room for the kernel's state of the notifies that are added to one channel.
    pub const ADDED_NOTIFIES_BYTES: u64 = 1536;
    /// Room for the kernel's state of one jetty.
    pub const JETTY_BYTES: u64 = 128;
    /// Room for the kernel's state of one thread, before its table of `u32` notify ids.
    pub const THREAD_BYTES: u64 = 512;

    /// Room after that table for a traced kernel's source locations, one per entry in flight.
    pub const TRACE_BYTES: u64 = 4096 * 8;

    /// The size of a communicator's device memory.
    pub const fn context_bytes(ranks: u32) -> u64 {
        CHANNELS + ranks as u64 * LANES as u64 * CHANNEL_BYTES
    }
}

/// A kernel library that exports this is a traced build.
pub const TRACED_MARKER: &str = "aicpu_traced";
/// The number of channels between one pair of ranks. Each kind of traffic has its own, so that
/// unrelated calls can never complete each other's handshakes.
pub const LANES: u32 = 6;
/// The number of notifies that each end of a channel starts with, which allows two handshakes at a
/// time.
pub const CHANNEL_NOTIFIES: usize = 4;
/// The most notifies at each end of a channel.
pub const MAX_CHANNEL_NOTIFIES: usize = 64;
/// The most UB ports that one rank of a communicator uses.
pub const UB_PORTS: usize = 16;
/// The number of slots in a communicator's table of threads, more than a device has streams.
pub const THREAD_SLOTS: usize = 2048;
/// The first slots are for the operators: the main thread, and then its helpers.
pub const OPERATOR_THREADS: usize = 64;

wire_structs! {
    /// Creates the communicator's state.
    pub struct Init {
        /// A [`Generation`](crate::sqe::Generation).
        pub generation: u32,
        /// The device's physical id.
        pub physical_id: u32,
        /// This rank's number.
        pub rank: u32,
        /// The number of ranks.
        pub ranks: u32,
        /// The staging buffer that peers write to.
        pub inbox: Range,
        /// The staging buffer that peers read from. It is `inbox` unless a group could need both at
        /// once.
        pub outbox: Range,
        /// The size of the smallest staging buffer of any rank.
        pub smallest_staging: u64,
        /// A `u32` that is 1, which records between servers copy from, and then a [`Place`] for
        /// each rank.
        pub places: Range,
        /// The team size. Each run of so many ranks that starts at a multiple of it is on one
        /// server.
        pub team: u32,
        /// 2 if the ranks are on several servers, else 1.
        pub layers: u32,
        /// The memory of the task cache.
        pub task_cache: Range,
        /// The host's stream records this before each operation.
        pub go: NotifyDescriptor,
        /// The main thread records this after each operation.
        pub done: NotifyDescriptor,
        /// On the hosted transport, the name of HCCL's communicator as a C string; `go` and `done`
        /// are then unused. On the native transport it is empty.
        pub hccl_name: Range,
        /// 1 if the communicator is hosted and some of its links are RoCE.
        pub has_write_only_links: u64,
    }

    /// A rank's place in the topology, as seen from this rank.
    pub struct Place {
        /// Its server. Servers are numbered from 0, in the order of their first ranks.
        pub server: u16,
        /// A [`LinkType`](crate::LinkType).
        pub link: u16,
    }

    /// Builds a thread's state on the device, or moves that state to give the thread more notifies.
    pub struct OpenThread {
        /// The thread's id.
        pub id: ThreadId,
        /// The address of a [`ThreadDescriptor`], which is followed by its [`NotifyDescriptor`]s.
        /// An AICPU thread other than the main one has one more, through which it is joined.
        pub descriptor: u64,
        /// HCCL's handle of a hosted thread, whose descriptor has no queue and is followed by
        /// nothing. It is 0 on the native transport.
        pub hccl_thread: u64,
    }

    /// Removes the threads whose ids are the launch's words.
    pub struct CloseThreads {}

    /// Adds jetties to threads. Then it adds channels, or notifies to channels that it has added
    /// before.
    pub struct Connect {
        /// The address of an array of [`ChannelDescriptor`].
        pub descriptors: u64,
        /// The number of descriptors.
        pub count: u64,
        /// An array of [`JettyDescriptor`].
        pub jetties: Range,
    }

    /// Looks for failed tasks and overdue MC2 waits.
    pub struct Poll {}

    /// Polls, then writes an [`Inspection`](crate::status::Inspection) to local range 0.
    pub struct Inspect {}

    /// Stops the communicator: an operation that is waiting for a queue gives up, and later ones
    /// are refused. It returns once no operation is running.
    pub struct Abort {
        /// 1 to suspend the communicator instead of failing it.
        pub suspend: u64,
    }

    /// Describes a notify to the kernel.
    pub struct NotifyDescriptor {
        /// Its id on its own device.
        pub id: u64,
        /// On A5, the address that a peer writes to record it.
        pub address: u64,
        /// Its owner's physical id, or on another server its id in the super-pod.
        pub device: u32,
        /// Its task scheduler.
        pub ts_id: u32,
        /// Its owner's rank.
        pub rank: u32,
        /// As `rtNotifyGetPhyInfoExt` gave it. Over UB, the token id of `address`.
        pub flag: u32,
    }

    /// Describes a thread to the kernel. Without the stamp, and followed by its notifies, this is
    /// also the thread's unique id.
    pub struct ThreadDescriptor {
        /// [`ThreadDescriptor::STAMP`].
        pub stamp: Stamp,
        /// [`Self::DEVICE_STREAM`], or 1 for a host thread, whose queue is out of a kernel's reach.
        pub stream_type: u32,
        /// 1 if its notifies are for device use, 0 for host use.
        pub notify_load: u32,
        /// The device's physical id.
        pub device: u32,
        /// How many [`NotifyDescriptor`]s follow.
        pub notifies: u32,
        /// The id of its stream.
        pub stream_id: u32,
        /// Its submission queue.
        pub sq_id: u32,
        /// Its completion queue.
        pub cq_id: u32,
        /// Its logical completion queue.
        pub logical_cq_id: u32,
        /// Memory for the kernel's state of the thread: [`layout::THREAD_BYTES`] and four bytes per
        /// notify, rounded up to 64, and for a traced kernel [`layout::TRACE_BYTES`] more.
        pub state: Range,
    }

    /// Describes this rank's end of a channel to the kernel.
    pub struct ChannelDescriptor {
        /// [`ChannelDescriptor::STAMP`].
        pub stamp: Stamp,
        /// The rank at the other end.
        pub peer: u32,
        /// Which of the [`LANES`] channels to that rank this is.
        pub lane: u16,
        /// A [`LinkType`](crate::LinkType).
        pub link: u16,
        /// The peer's inbox.
        pub inbox: Range,
        /// The peer's outbox.
        pub outbox: Range,
        /// The notifies that this end waits for.
        pub local: [NotifyDescriptor; CHANNEL_NOTIFIES],
        /// The peer's notifies, which this end records.
        pub remote: [NotifyDescriptor; CHANNEL_NOTIFIES],
        /// For each further notify, a [`NotifyDescriptor`] of this end's and one of the peer's.
        pub added: Range,
        /// The address of [`layout::ADDED_NOTIFIES_BYTES`] for the kernel, if `added` is not empty.
        pub added_state: u64,
        /// On the hosted transport, this stands in for all the notifies above.
        pub hosted: HostedChannel,
        /// How WQEs reach the peer. It is zeros on the other transports.
        pub ub: UbChannel,
    }

    /// What the WQEs of a channel over UB need.
    pub struct UbChannel {
        /// The peer's port.
        pub eid: Eid,
        /// The address of eight bytes of the peer's that never change.
        pub constant: u64,
        /// The number of the transport path.
        pub tpn: u32,
        /// This device's port, from 0 to [`UB_PORTS`].
        pub port: u32,
        /// The most bytes that one WQE moves.
        pub max_len: u32,
        /// The token value of all of the peer's segments.
        pub token_value: u32,
        /// The token id of the peer's inbox.
        pub inbox_token: u32,
        /// The token id of the peer's outbox.
        pub outbox_token: u32,
        /// The token id of `constant`.
        pub constant_token: u32,
        /// The token id of this rank's inbox.
        pub local_token: u32,
    }

    /// Describes one of a thread's jetties to the kernel.
    pub struct JettyDescriptor {
        /// The only thread that uses it.
        pub thread: ThreadId,
        /// The address of [`layout::JETTY_BYTES`] for the kernel.
        pub state: u64,
        /// The address of its ring.
        pub ring: u64,
        /// The size of that ring in blocks.
        pub blocks: u32,
        /// See [`UbChannel::port`].
        pub port: u32,
        /// Its id in a doorbell.
        pub id: u32,
        /// Its die in a doorbell.
        pub die: u16,
        /// Its function in a doorbell.
        pub function: u16,
    }

    /// One lane of a channel that HCCL has connected.
    pub struct HostedChannel {
        /// HCCL's handle of the channel. It is 0 on the native transport.
        pub handle: u64,
        /// HCCL's index of the lane's notify 0.
        pub first_notify: u32,
        /// The number of the lane's notifies.
        pub notifies: u32,
    }
}
pin_sizes!(
    Init = 184,
    Place = 4,
    OpenThread = 24,
    CloseThreads = 0,
    Connect = 32,
    Poll = 0,
    Inspect = 0,
    Abort = 8,
    NotifyDescriptor = 32,
    ThreadDescriptor = 56,
    ChannelDescriptor = 400,
    UbChannel = 56,
    JettyDescriptor = 40,
    HostedChannel = 16,
);
entry_points! {
    Init => "aicpu_init",
    OpenThread => "aicpu_open_thread",
    CloseThreads => "aicpu_close_threads",
    Connect => "aicpu_connect",
    Poll => "aicpu_poll",
    Inspect => "aicpu_inspect",
    Abort => "aicpu_abort",
}

impl ThreadDescriptor {
    /// The stamp of this layout.
    pub const STAMP: Stamp = Stamp::of::<Self>("thread");
    /// The stream type of an AICPU thread.
    pub const DEVICE_STREAM: u32 = 2;
}

impl NotifyDescriptor {
    /// In `flag`: its owner is on another server.
    pub const OTHER_SERVER: u32 = 0x40;
}

impl ChannelDescriptor {
    /// The stamp of this layout.
    pub const STAMP: Stamp = Stamp::of::<Self>("channel");
}
