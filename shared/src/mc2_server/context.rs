//! The context through which an Ascend C kernel finds the message area and the ranks' windows.

use crate::data::numbered;
use crate::launch::Range;

/// The size of a rank's third window, in which mixture-of-experts kernels keep their flags.
pub const EXTRA_WINDOW_BYTES: u64 = 1 << 20;
/// Where an A5's context has an offset and a key, each a `u64`, for each of 8 operation blocks.
pub const A5_OPERATIONS: u64 = 40;

/// The ranks whose windows an A2's context holds itself.
const A2_INLINE_RANKS: usize = 32;
/// The sizes of the vendor's structures. What they point to follows them.
const A2_BYTES: u64 = 8928;
const A3_BYTES: u64 = 2_122_720;
const A5_BYTES: u64 = 168;
const A2_RECORD_BYTES: u64 = 120;
const A3_RECORD_BYTES: u64 = 32;
/// Kernels that have their own copy of the structure expect the table of peers here.
const A3_TABLE: u64 = 2984;

numbered! {
    /// A chip. Each has its own context, and serves some messages in its own way.
    Chip {
        /// Ascend 910B.
        A2 = 0, "A2";
        /// Ascend 910C.
        A3 = 1, "A3";
        /// Ascend 950.
        A5 = 2, "A5";
    }
}

/// What a context says.
pub struct Context<'a> {
    /// Which layout it has.
    pub chip: Chip,
    /// The context's own address.
    pub address: u64,
    /// The memory that starts with the message area.
    pub workspace: Range,
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub ranks: u32,
    /// Whether they are on several servers.
    pub spans_servers: bool,
    /// The size of an input window, and of an output window.
    pub window_bytes: u64,
    /// Where each rank's input window is for this device. Its output and extra windows follow it.
    /// It is empty if there are no windows.
    pub windows: &'a [u64],
}

impl Chip {
    /// The size of a context for so many ranks.
    pub const fn context_bytes(self, ranks: u32) -> u64 {
        match self {
            Self::A2 => A2_BYTES + A2_RECORD_BYTES * ranks as u64,
            Self::A3 => A3_BYTES + A3_RECORD_BYTES * ranks as u64,
            Self::A5 => A5_BYTES,
        }
    }
}

impl Context<'_> {
    /// Calls `put` with the offset and the value of each `u64` that is not zero.
    pub fn encode(&self, put: &mut dyn FnMut(u64, u64)) {
        let Self { workspace: Range { address, len }, rank, ranks, .. } = *self;
        let header: &[u64] = match self.chip {
            Chip::A5 => &[0, address, len, rank.into(), ranks.into()],
            _ => &[address, len, pair(rank, ranks), self.window_bytes],
        };
        (0..).step_by(8).zip(header).for_each(|(offset, &value)| put(offset, value));
        for (peer, &input) in (0..).zip(self.windows) {
            let windows = [input, input + self.window_bytes, input + 2 * self.window_bytes];
            match self.chip {
                Chip::A2 => self.encode_a2(peer, windows, put),
                Chip::A3 => self.encode_a3(peer, windows, put),
                Chip::A5 => {}
            }
        }
    }

    fn encode_a2(
        &self,
        peer: u64,
        [input, output, extra]: [u64; 3],
        put: &mut dyn FnMut(u64, u64),
    ) {
        if peer < A2_INLINE_RANKS as u64 {
            put(32 + 8 * peer, input);
            put(288 + 8 * peer, output);
            put(8616 + 8 * peer, extra);
        }
        let record = A2_BYTES + A2_RECORD_BYTES * peer;
        put(record + 8, input);
        put(record + 32, output);
        if peer == self.rank.into() {
            put(record + 56, input);
            put(record + 80, output);
            put(8608, EXTRA_WINDOW_BYTES);
            put(8872, self.spans_servers.into());
            put(8880, self.address + A2_BYTES);
        }
    }

    fn encode_a3(
        &self,
        peer: u64,
        [input, output, extra]: [u64; 3],
        put: &mut dyn FnMut(u64, u64),
    ) {
        let record = A3_BYTES + A3_RECORD_BYTES * peer;
        put(A3_TABLE + 16 * peer + 8, self.address + record);
        put(record + 8, input);
        put(record + 16, output);
        put(record + 24, extra);
        if peer == self.rank.into() {
            put(32, input);
            put(40, output);
            put(176, EXTRA_WINDOW_BYTES);
            put(184, extra);
            put(192, pair(A3_TABLE as u32, 16));
        }
    }
}

/// Two `u32` that share a `u64`.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}
