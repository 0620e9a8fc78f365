//! The arguments of the built-in operators, and the choices that host and kernel must share.

use crate::Collective;
use crate::launch::entry_points;
use crate::mc2::Pacing;
use crate::mc2_server::area::MAX_GROUPS;

/// The longest slice that one transfer moves.
pub const MAX_SLICE_BYTES: u64 = 256 << 20;

/// The most transfers in one group or batch.
pub const MAX_GROUP_TRANSFERS: usize = 2048;

/// The most ranks in a communicator.
pub const MAX_RANKS: usize = 1024;

/// How a message travels. Both ends must choose the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Protocol {
    /// In slices through a staging buffer, one handshake each.
    #[default]
    OpBase,
    /// As `OpBase`, but through the two halves of the staging buffer, so that one slice crosses
    /// the link while the other is copied.
    Pipelined,
    /// Straight between registered buffers, with one handshake.
    Offload,
}

impl Protocol {
    /// The short lower-case name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::OpBase => "opbase",
            Self::Pipelined => "pipelined",
            Self::Offload => "offload",
        }
    }

    /// The protocol with this wire number.
    #[doc(hidden)]
    pub const fn from_code(code: u8) -> Option<Self> {
        match code {
            0 => Some(Self::OpBase),
            1 => Some(Self::Pipelined),
            2 => Some(Self::Offload),
            _ => None,
        }
    }
}

/// The channel of a Send from `sender` to `receiver`. Each direction has its own, in or out of a
/// group, so a grouped call on one rank pairs with a plain call on the other.
pub const fn send_lane(sender: u32, receiver: u32) -> u32 {
    (sender > receiver) as u32
}

/// The channel of a BatchSendRecv item. These have their own two channels, one for each direction.
pub const fn batch_lane(sender: u32, receiver: u32) -> u32 {
    2 + (sender < receiver) as u32
}

/// The channel of collectives and of users' kernels, for both directions.
pub const COMMON_LANE: u32 = 4;
/// The lane of a C operator's second channel to a peer on its own server, which is in layer 1.
pub const NETWORK_LANE: u32 = 5;

wire_structs! {
    /// One Send or Recv.
    pub struct Transfer {
        /// The other rank.
        pub peer: u32,
        /// 1 to send, 0 to receive.
        pub sending: u8,
        /// A [`DataType`](crate::DataType).
        pub data_type: u8,
        /// A [`Protocol`].
        pub protocol: u8,
        /// Zero.
        pub reserved: u8,
    }

    /// Sends or receives local range 0. In offload mode remote range 0 is the peer's buffer.
    pub struct SendRecv {
        /// What to do.
        pub transfer: Transfer,
        /// The thread to run on, or 0 for the main one.
        pub thread: crate::ThreadId,
    }

    /// Runs sends on one thread and receives on another. Word `i` is a [`Transfer`] of local
    /// range `i`. Sends come first; each kind is in the order of issue.
    pub struct Group {
        /// The number of local copies. The last ranges are their sources and destinations, in pairs.
        pub self_copies: u32,
        /// 1 for BatchSendRecv's protocol and channels.
        pub batch: u32,
    }

    /// An all-to-all from local range 0 to local range 1, paced through the MC2 block in range 2.
    /// The words are, per peer, the offset and length in bytes of what is sent and then of what
    /// is received, within one repeat's share of each buffer.
    pub struct Mc2AllToAll {
        /// One step per rank.
        pub pacing: Pacing,
    }

    /// A collective from local range 0 to local range 1.
    ///
    /// If its blocks differ in size, the words are as for [`Mc2AllToAll`], and in offload mode
    /// remote range `r` is exactly what is read from rank `r`. Otherwise it is that rank's input.
    pub struct CollectiveArgs {
        /// A [`Collective`](crate::Collective).
        pub collective: u8,
        /// An [`Algorithm`](crate::Algorithm).
        pub algorithm: u8,
        /// A [`DataType`](crate::DataType).
        pub data_type: u8,
        /// A [`ReduceOp`](crate::ReduceOp).
        pub op: u8,
        /// The root, if it has one.
        pub root: u32,
        /// See [`Cut`](crate::algorithms::Cut).
        pub piece_bytes: [u64; 2],
        /// See [`Cut`](crate::algorithms::Cut).
        pub pipelines: u8,
        /// 2 if the second pipeline has threads of its own.
        pub crews: u8,
        /// See [`Helpers`](crate::algorithms::Helpers).
        pub near_helpers: u8,
        /// See [`Helpers`](crate::algorithms::Helpers).
        pub far_helpers: u8,
        /// 1 to read peers' inputs instead of their staging buffers.
        pub offload: u8,
        /// 1 to reduce every element in rank order.
        pub strict: u8,
        /// See [`Call::chain`](crate::algorithms::Call::chain).
        pub chain: u8,
        /// Zero.
        pub reserved: u8,
    }

    /// Runs between two coarse MC2 repeats, on the counters in local range 0. It reports the
    /// previous repeat as finished, if there is one, and waits for the next commit, if there is one.
    pub struct Mc2Turn {
        /// One step per repeat.
        pub pacing: Pacing,
        /// How many repeats have run.
        pub done: u32,
    }

    /// Serves one group of an MC2 client until it finalizes.
    ///
    /// The local ranges are each group's message area, and then the memory that messages may name.
    /// Remote range `r` is the windows of rank `r`. The words are a [`CollectiveArgs`] for each of
    /// [`Mc2Server::plans`], and then for each operation block its offset, above its
    /// [first bytes](crate::mc2_server::tiling::Operation).
    pub struct Mc2Server {
        /// The timeout of a wait for the client, in seconds; 0 is never.
        pub timeout: u32,
        /// The number of ranks in each group.
        pub ranks: [u16; MAX_GROUPS],
        /// A [`Chip`](crate::mc2_server::context::Chip).
        pub chip: u8,
        /// The group that this launch serves.
        pub group: u8,
        /// The number of groups.
        pub groups: u8,
        /// The number of BatchWrite queues. With 0, there is a single ring.
        pub queues: u8,
        /// The helpers that there are.
        pub helpers: u8,
        /// Zero.
        pub reserved: u8,
    }

    /// One of `aicpu doctor`'s experiments, from local range 1 to local range 0.
    pub struct Probe {
        /// One of [`Probe`]'s constants.
        pub experiment: u8,
        /// For a reduce, a [`DataType`](crate::DataType).
        pub data_type: u8,
        /// For a reduce, a [`ReduceOp`](crate::ReduceOp).
        pub op: u8,
        /// Zero.
        pub reserved: u8,
        /// For a write, a read or a list, the other rank.
        pub peer: u32,
    }
}

impl Mc2Server {
    const PLANNED: [Collective; 4] = [
        Collective::AllReduce,
        Collective::AllGather,
        Collective::ReduceScatter,
        Collective::AllToAll,
    ];
    const PLANNED_BYTES: [u64; 7] = [1 << 13, 1 << 15, 1 << 17, 1 << 19, 1 << 21, 1 << 23, 1 << 26];
    /// The number of words that the plans take.
    pub const PLAN_WORDS: usize = 4 * (1 + Self::PLANNED.len() * Self::PLANNED_BYTES.len());

    /// The calls that the host plans in advance, since only the device learns a message's size. The
    /// plan of an AllToAllV suits every size.
    pub fn plans() -> impl Iterator<Item = (Collective, u64)> {
        let sized = |collective| Self::PLANNED_BYTES.map(|bytes| (collective, bytes));
        [(Collective::AllToAllV, 0)].into_iter().chain(Self::PLANNED.into_iter().flat_map(sized))
    }

    /// The index and the size of the plan for a call: the smallest that covers it, or the largest.
    pub fn plan_for(collective: Collective, bytes: u64) -> (usize, u64) {
        let Some(row) = Self::PLANNED.iter().position(|&planned| planned == collective) else {
            return (0, 0);
        };
        let [smaller @ .., largest] = Self::PLANNED_BYTES;
        let column = smaller.iter().take_while(|&&planned| planned < bytes).count();
        (1 + row * Self::PLANNED_BYTES.len() + column, *smaller.get(column).unwrap_or(&largest))
    }
}

impl Probe {
    /// One copy.
    pub const COPY: u8 = 0;
    /// One reduce.
    pub const REDUCE: u8 = 1;
    /// The main thread copies to range 2. A helper waits for that, and copies it to range 0.
    pub const RELAY: u8 = 2;
    /// A wait that nothing records, then a copy.
    pub const EXPIRE: u8 = 3;
    /// The AICPU loads a word and stores it to range 2, the copy engine takes it to range 3, and
    /// the AICPU brings it back.
    pub const TOUCH: u8 = 4;
    /// Writes range 1 to the peer's inbox, with no notify.
    pub const WRITE: u8 = 5;
    /// Reads the peer's outbox into range 0, with no notify.
    pub const READ: u8 = 6;
    /// One list of four steps on the quarters of the peer's staging buffer. Range 1 is written to the
    /// first and added to the second. The third is read into one half of range 0, and the fourth is
    /// added to the other. The elements are `f32`.
    pub const LIST: u8 = 7;
}
pin_sizes!(
    Transfer = 8,
    SendRecv = 16,
    Group = 8,
    Mc2AllToAll = 16,
    Mc2Turn = 20,
    Mc2Server = 16,
    Probe = 8,
    CollectiveArgs = 32
);
entry_points! {
    SendRecv => "aicpu_send_recv",
    Group => "aicpu_group",
    Mc2AllToAll => "aicpu_mc2_all_to_all",
    CollectiveArgs => "aicpu_collective",
    Mc2Turn => "aicpu_mc2_turn",
    Mc2Server => "aicpu_mc2_server",
    Probe => "aicpu_probe",
}
