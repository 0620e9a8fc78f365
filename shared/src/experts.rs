//! The arguments and the staging layout of dispatch and combine.

use crate::launch::entry_points;

/// The most experts of all ranks together.
pub const MAX_EXPERTS: usize = 1024;

wire_structs! {
    /// Dispatch or combine. The local ranges are the tokens' rows, the routing, the experts' rows,
    /// and for a dispatch the number of rows of each local expert.
    pub struct ExpertArgs {
        /// The size of a row.
        pub row_bytes: u64,
        /// The number of experts, which is a multiple of the ranks.
        pub experts: u32,
        /// The experts of one token.
        pub top_k: u32,
        /// 1 to combine, 0 to dispatch.
        pub combines: u8,
        /// The threads that copy rows, the main one included. The next helper exists too, unless
        /// this is 0.
        pub copiers: u8,
        /// See [`Helpers`](crate::algorithms::Helpers).
        pub near_helpers: u8,
        /// See [`Helpers`](crate::algorithms::Helpers).
        pub far_helpers: u8,
        /// Zero.
        pub reserved: u32,
    }
}
pin_sizes!(ExpertArgs = 24);
entry_points! { ExpertArgs => "aicpu_experts" }

/// The offsets in the staging buffer, which are the same on every rank. The parts that the AICPU
/// writes itself have their own cache lines.
#[derive(Clone, Copy)]
pub struct Staging {
    /// A `u32` for each expert, which describes the rows that this rank routes to it.
    pub sent: u64,
    /// The same from each rank, for this rank's experts.
    pub received: u64,
    /// The number of rows of each of this rank's experts.
    pub totals: u64,
    /// A row of zeros.
    pub zeros: u64,
    /// A slot for each rank, which holds rows of this rank's tokens.
    pub slots: u64,
    /// As much again, for transfers that their link cannot make directly.
    pub spare: u64,
    /// The size of a slot.
    pub slot_bytes: u64,
}

impl Staging {
    /// The layout in a buffer of `bytes`, or else the size that it needs at least.
    pub fn new(args: &ExpertArgs, ranks: u32, bytes: u64) -> Result<Self, u64> {
        let table = (4 * u64::from(args.experts)).next_multiple_of(64);
        let slots = (3 * table).saturating_add(args.row_bytes.saturating_add(63) / 64 * 64);
        // A spare slot also carries one rank's part of a table.
        let least_rows = table.div_ceil(u64::from(ranks.max(1))).div_ceil(args.row_bytes.max(1));
        let per_row = args.row_bytes.saturating_mul(2 * u64::from(ranks)).max(1);
        let rows = bytes.saturating_sub(slots) / per_row;
        if rows < least_rows {
            return Err(slots.saturating_add(per_row.saturating_mul(least_rows)));
        }
        let slot_bytes = rows.min(u32::MAX.into()) * args.row_bytes;
        let spare = slots + slot_bytes * u64::from(ranks);
        let [sent, received, totals, zeros] = [0, table, 2 * table, 3 * table];
        Ok(Self { sent, received, totals, zeros, slots, spare, slot_bytes })
    }
}
