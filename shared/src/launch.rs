//! The block that the host passes to an entry point.
//!
//! It is a [`Header`], the entry's [`Args`], the local and then the remote [`Range`]s, a table of
//! `u64` words, and last a [`Grant`] for each remote range, with no gaps.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::wqe::TOKEN_ID_BITS;

/// The version of every block that host and kernel exchange.
pub const VERSION: u16 = 1;

/// The runtime's limit on a launch block.
pub const MAX_BLOCK_BYTES: usize = 64 << 10;

/// The prefix of every entry point's name.
pub const ENTRY_PREFIX: &str = "aicpu_";

wire_structs! {
    /// Identifies a block's layout, so that one comparison checks it: a magic number (bits 31:0), a
    /// version (47:32) and a size (63:48).
    pub struct Stamp(pub u64);

    /// The start of every launch block.
    pub struct Header {
        /// [`Header::STAMP`].
        pub stamp: Stamp,
        /// The [`Args::STAMP`] of what follows.
        pub args_stamp: Stamp,
        /// The address of the communicator's memory on the device.
        pub context: u64,
        /// The operation's number on this rank, from 1.
        pub sequence: u64,
        /// The timeout of a notify wait, in seconds; 0 is never.
        pub notify_timeout: u32,
        /// The timeout of a wait for room in a full queue, in seconds; 0 is never.
        pub queue_timeout: u32,
        /// The number of ranges of this device's memory.
        pub locals: u16,
        /// The number of ranges of peers' memory.
        pub remotes: u16,
        /// The number of words in the table.
        pub words: u32,
    }

    /// A range of device memory.
    pub struct Range {
        /// The address of its first byte.
        pub address: u64,
        /// Its length in bytes.
        pub len: u64,
    }

    /// The rank that owns a remote range, and the token id under which it has registered it for UB.
    pub struct Grant(u32);
}
pin_sizes!(Stamp = 8, Header = 48, Range = 16, Grant = 4);

impl Grant {
    /// For a range that is not reached over UB. No rank has its number.
    pub const NONE: Self = Self(u32::MAX);

    /// The grant of the rank `owner`.
    pub const fn new(owner: u32, token_id: u32) -> Self {
        Self(owner << TOKEN_ID_BITS | token_id)
    }

    /// The rank that owns the range.
    pub const fn owner(self) -> u32 {
        self.0 >> TOKEN_ID_BITS
    }

    /// The id that a WQE names the range's segment by.
    pub const fn token_id(self) -> u32 {
        self.0 % (1 << TOKEN_ID_BITS)
    }
}

impl Stamp {
    /// The stamp of type `T`, whose magic number is a hash of `name`.
    pub const fn of<T>(name: &str) -> Self {
        Self::new(hash(name.as_bytes()), size_of::<T>())
    }

    /// The stamp of so many `bytes`, whose layout has the hash `layout`.
    pub const fn new(layout: u64, bytes: usize) -> Self {
        assert!(bytes <= u16::MAX as usize);
        Self((layout ^ layout >> 32) & 0xFFFF_FFFF | (VERSION as u64) << 32 | (bytes as u64) << 48)
    }

    /// The size of the block, in bytes.
    pub const fn bytes(self) -> usize {
        (self.0 >> 48) as usize
    }
}

impl Range {
    /// Whether the `len` bytes at `address` lie inside this range.
    #[inline(always)]
    pub fn holds(self, address: u64, len: u64) -> bool {
        self.len.checked_sub(address.wrapping_sub(self.address)).is_some_and(|rest| len <= rest)
    }
}

impl Header {
    /// The stamp of this layout.
    pub const STAMP: Stamp = Stamp::of::<Self>("launch");
}

/// The arguments of a built-in entry point. Host and kernel share the type.
pub trait Args: FromBytes + IntoBytes + Immutable + Copy {
    /// The exported symbol, which begins with [`ENTRY_PREFIX`].
    const ENTRY: &'static str;
    /// Lets the kernel refuse arguments that were meant for another entry or layout.
    const STAMP: Stamp = Stamp::of::<Self>(Self::ENTRY);
}

/// FNV-1a, which needs no table and runs at compile time.
pub const fn hash(bytes: &[u8]) -> u64 {
    let mut rest = bytes;
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    while let [byte, tail @ ..] = rest {
        hash = hash_more(hash, *byte);
        rest = tail;
    }
    hash
}

/// Extends a [`hash`] by one byte.
pub const fn hash_more(hash: u64, byte: u8) -> u64 {
    (hash ^ byte as u64).wrapping_mul(0x0100_0000_01b3)
}

/// Ties the argument types of built-in entry points to their exported names.
macro_rules! entry_points {
    ($($type:ty => $entry:literal),* $(,)?) => {
        $(impl $crate::launch::Args for $type { const ENTRY: &'static str = $entry; })*
    };
}
pub(crate) use entry_points;
