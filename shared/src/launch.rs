//! The block that the host passes to an entry point.
//!
//! It is a [`Header`], the entry's [`Args`], the local and then the remote [`Range`]s, and
//! last a table of `u64` words, with no gaps.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The version of every block that host and kernel exchange.
pub const VERSION: u16 = 1;

/// The runtime's limit on a launch block.
pub const MAX_BLOCK_BYTES: usize = 64 << 10;

/// What every entry point's name begins with.
pub const ENTRY_PREFIX: &str = "aicpu_";

wire_structs! {
    /// A magic number (bits 31:0), version (47:32) and size (63:48), checked in one comparison.
    pub struct Stamp(pub u64);

    /// The start of every launch block.
    pub struct Header {
        /// [`Header::STAMP`].
        pub stamp: Stamp,
        /// The [`Args::STAMP`] of what follows.
        pub args_stamp: Stamp,
        /// The communicator's memory on the device.
        pub context: u64,
        /// The operation's number on this rank, from 1.
        pub sequence: u64,
        /// Seconds for a notify wait; 0 is never.
        pub notify_timeout: u32,
        /// Seconds for room in a full queue; 0 is never.
        pub queue_timeout: u32,
        /// Ranges of this device's memory.
        pub locals: u16,
        /// Ranges of peers' memory.
        pub remotes: u16,
        /// Words in the table.
        pub words: u32,
    }

    /// Some device memory.
    pub struct Range {
        /// Its first byte.
        pub address: u64,
        /// Its length in bytes.
        pub len: u64,
    }
}
pin_sizes!(Stamp = 8, Header = 48, Range = 16);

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

    /// The size that it states.
    pub const fn bytes(self) -> usize {
        (self.0 >> 48) as usize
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

/// The [`hash`] of some bytes and one more.
pub const fn hash_more(hash: u64, byte: u8) -> u64 {
    (hash ^ byte as u64).wrapping_mul(0x0100_0000_01b3)
}

/// Ties argument types to their entry points.
macro_rules! entry_points {
    ($($type:ty => $entry:literal),* $(,)?) => {
        $(impl $crate::launch::Args for $type { const ENTRY: &'static str = $entry; })*

        };
}
pub(crate) use entry_points;
