//! The memory through which a compute kernel and a communication queue pace each other.
//!
//! A block has a commit cell, a finish cell and a table of turns. Each cell is a cache line with
//! a `u64` count at offset 8, of which the queue reads and writes the low 16 bits.

use crate::Fault;

/// The commit count: how many turns of input are ready.
pub const COMMIT: u64 = 8;
/// The finish count: how many turns are done.
pub const FINISH: u64 = 64 + 8;
/// A table of `u32` with `table[t] == t`, since the queue loads its operands from memory.
pub const TURN_TABLE: u64 = 128;
/// The highest turn, since the queue compares only 16 bits.
pub const MAX_TURN: u32 = u16::MAX as u32;

/// The offset of turn `turn` in the block.
pub const fn turn_offset(turn: u32) -> u64 {
    TURN_TABLE + 4 * turn as u64
}

wire_structs! {
    /// How an MC2 operation is divided into turns. A turn is one step of one repeat.
    pub struct Pacing {
        /// The number of steps in one repeat: the rank count when fine-grained, and 1 when coarse.
        pub steps: u32,
        /// The number of steps that one commit releases. With 0, the queue waits for no commit.
        pub step_size: u32,
        /// How many times the operation runs.
        pub repeats: u32,
        /// Zero.
        #[doc(hidden)]
        pub reserved: u32,
    }
}
pin_sizes!(Pacing = 16);

impl Pacing {
    /// The last turn, if the groups are whole and the turns fit the counters.
    #[doc(hidden)]
    pub fn last_turn(&self) -> Result<u32, Fault> {
        let whole_groups = self.steps.checked_rem(self.step_size).unwrap_or(0) == 0;
        match self.steps.checked_mul(self.repeats) {
            Some(last @ 1..=MAX_TURN) if whole_groups => Ok(last),
            _ => Err(Fault::BadPacing {
                steps: self.steps.into(),
                step_size: self.step_size.into(),
                repeats: self.repeats.into(),
            }),
        }
    }
}
