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
/// The queue compares 16 bits.
pub const MAX_TURN: u32 = u16::MAX as u32;

/// The offset of turn `turn` in the block.
pub const fn turn_offset(turn: u32) -> u64 {
    TURN_TABLE + 4 * turn as u64
}

wire_structs! {
    /// How an operation is cut into turns.
    pub struct Pacing {
        /// Steps in one repeat: the rank count when fine-grained, 1 when coarse.
        pub steps: u32,
        /// Steps that one commit releases; 0 issues no waits.
        pub step_size: u32,
        /// How often the operation runs.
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
