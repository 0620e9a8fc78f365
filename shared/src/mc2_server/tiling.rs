//! The part of an Ascend C operator's tiling that describes its communication.

/// In [`InitBlock::version`]: operation blocks follow.
pub const VERSION: u32 = 100;
/// The first words of older tilings, whose messages have version 0 and refer to no block.
pub const OLDER_VERSIONS: [u32; 2] = [1, 2];

wire_structs! {
    /// The start of a tiling.
    pub struct InitBlock {
        /// [`VERSION`].
        pub version: u32,
        /// The number of operation blocks.
        pub operations: u32,
        /// The offset of each, from this block's start.
        pub offsets: [u32; 8],
        /// With 1, the client waits for nothing and no server runs.
        pub debug_mode: u8,
        /// Unused.
        pub reserved: u8,
        /// The BatchWrite queues of each core. With 0, there is a single ring.
        pub queues_per_core: u16,
        /// The cores that send.
        pub cores: u16,
        /// What only the client reads.
        pub rest: [u8; 18],
    }

    /// The start of an operation block, which is all that the server needs of it.
    pub struct Operation {
        /// With 1, an A2 leaves this rank's own block of an AllGather or an AlltoAll unwritten.
        pub skips_own_block: u8,
        /// Whether the input lies in the window. To us, that is memory like any other.
        pub window_mode: u8,
        /// The turns of an AlltoAllV that one commit releases. With 0, a repeat is one turn.
        pub step_size: u8,
        /// The block's version.
        pub version: u8,
    }
}
pin_sizes!(InitBlock = 64, Operation = 4);
