//! The messages that an MC2 client posts.

use crate::data::numbered;

/// In [`Message::state`]: the client has posted it.
pub const VALID: u32 = 0x5CDF_123A;
/// In [`Message::state`]: the server has taken it.
pub const TAKEN: u32 = !VALID;
/// The finish count with which the server answers a Finalize.
pub const DONE: u64 = 1_234_567_899_999_999_999;
/// The most ranks that an [`Extension`] describes.
pub const MAX_RANKS: usize = 256;

numbered! {
    /// What a message asks for.
    Kind {
        /// A collective.
        AllReduce = 2, "AllReduce";
        /// A collective.
        AllGather = 6, "AllGather";
        /// A collective.
        ReduceScatter = 7, "ReduceScatter";
        /// A collective, whose blocks are in the slot's [`Extension`].
        AllToAllV = 8, "AlltoAllV";
        /// A collective.
        AllToAll = 10, "AlltoAll";
        /// The writes in a list.
        BatchWrite = 18, "BatchWrite";
        /// The ring's last message.
        Finalize = 100, "Finalize";
        /// Later messages wait for a handle of another group.
        GroupSync = 101, "InterHcclGroupSync";
        /// Later writes wait for the earlier ones of every queue.
        Barrier = 103, "QueueBarrier";
    }
}

wire_structs! {
    /// One message. The fields that its kind does not use may hold anything.
    pub struct Message {
        /// A [`Kind`].
        pub kind: u32,
        /// An `HcclReduceOp`.
        pub op: u32,
        /// The address of the input, or of a BatchWrite's list.
        pub send: u64,
        /// The address of the output.
        pub receive: u64,
        /// The elements in one block, or the items in the list.
        pub count: u64,
        /// The elements from one rank's block to the next, or 0.
        pub stride: u64,
        /// The data type in version 0, and otherwise the tiling reference.
        pub type_or_tiling: u64,
        /// [`VALID`], which the client writes last, or [`TAKEN`].
        pub state: u32,
        /// In version 0 the repeats, two unused bytes and the source group. Otherwise the data type.
        pub repeats_or_type: [u8; 4],
        /// The source handle of a group sync in version 0, and otherwise the repeats.
        pub handle_or_repeats: u8,
        /// The handle that the client has for this message.
        pub handle: u8,
        /// Its place among the messages of all groups.
        pub sequence: u8,
        /// 0 has no tiling. The reference is an address in 1, an offset in 2, and a key in 3.
        pub version: u8,
        /// The xor of the fifteen words before it.
        pub check: u32,
    }

    /// The blocks of an AlltoAllV, in elements.
    pub struct Extension {
        /// By rank: the counts and the offsets of what is sent, and then of what is received.
        pub lists: [[u64; MAX_RANKS]; 4],
        /// Unused.
        pub padding: [u64; 6],
        /// [`VALID`] or [`TAKEN`].
        pub state: u64,
        /// The xor of [`VALID`] and each rank's four numbers.
        pub check: u64,
    }

    /// An item of a BatchWrite on A2.
    pub struct RankWrite {
        /// An address on this device.
        pub source: u64,
        /// An address in the window of `rank`.
        pub destination: u64,
        /// The number of elements.
        pub count: u64,
        /// Their `HcclDataType`.
        pub data_type: u32,
        /// The destination's rank.
        pub rank: u32,
    }

    /// An item of a BatchWrite on A3. The vendor's server completes it into an SQE.
    pub struct MappedWrite {
        /// Unused.
        pub before: [u32; 7],
        /// The number of bytes.
        pub len: u32,
        /// An address on this device.
        pub source: u64,
        /// An address on this device, or in any rank's window.
        pub destination: u64,
        /// Unused.
        pub after: [u64; 2],
    }
}
pin_sizes!(Message = 64, Extension = 8256, RankWrite = 32, MappedWrite = 64);

impl Message {
    /// The value that [`check`](Self::check) should have.
    pub fn expected_check(&self) -> u32 {
        let [words @ .., _]: [u32; 16] = zerocopy::transmute!(*self);
        words.iter().fold(0, |check, word| check ^ word)
    }

    /// Whether its check word matches the rest, which it does not while the message is torn.
    pub fn is_whole(&self) -> bool {
        self.check == self.expected_check()
    }

    /// Its kind, if that is a known one.
    pub fn kind(&self) -> Option<Kind> {
        Kind::from_code(self.kind.try_into().ok()?)
    }

    /// The `HcclDataType` of its elements.
    pub fn data_type(&self) -> u32 {
        match self.version {
            0 => self.type_or_tiling as u32,
            _ => u32::from_le_bytes(self.repeats_or_type),
        }
    }

    /// How many times its operation runs.
    pub fn repeats(&self) -> u8 {
        if self.version == 0 { self.repeats_or_type[0] } else { self.handle_or_repeats }
    }

    /// The group and the handle that a group sync waits for.
    pub fn source(&self) -> (u8, u8) {
        (self.repeats_or_type[3], self.handle_or_repeats)
    }
}
