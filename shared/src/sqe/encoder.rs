//! The bit layout of each kind of entry.

use super::entry::{A5_COUNT_NOTIFY, Generation, Sqe, kind};
use super::program;

const LONGEST_CREDIT: u64 = 254 << 48;
/// A wait with any other credit can trip the queue's watchdog and miss its record.
const NO_CREDIT: u64 = 255 << 48;
const A3_SDMA_CREDIT: u64 = 240 << 48;

const A5_CLEAR: u64 = 1 << 31;
const A5_VIRTUAL_ADDRESS: u64 = 1 << 63;

const WRITE_4_BYTES: u64 = 2 << 52;
const WRITE_8_BYTES: u64 = 3 << 52;

pub(super) const A3_QOS_SHIFT: u32 = 13;
pub(super) const A3_DEFAULT_QOS: u8 = 6;
pub(super) const A3_FIRMWARE_FIRST: u64 = 1 << 10;
const A3_FLIP_TASK: u64 = 98 << 16;

/// What an entry does to an A5 count notify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CountOp {
    /// `counter = value`
    Store,
    /// `counter |= value`
    Or,
    /// Waits for all bits of the value, then clears them.
    WaitBits,
    /// Waits for `counter == value`, then clears it.
    WaitEqual,
}

impl CountOp {
    pub(super) const ALL: [Self; 4] = [Self::Store, Self::Or, Self::WaitBits, Self::WaitEqual];

    /// The SQE type, and the mode bits of byte 20.
    pub(super) const fn kind_and_mode(self) -> (u8, u8) {
        match self {
            Self::Store => (kind::RECORD, 0),
            Self::Or => (kind::RECORD, 2 << 2),
            Self::WaitBits => (kind::WAIT, 1 << 5),
            Self::WaitEqual => (kind::WAIT, 1),
        }
    }
}

/// A timeout, placed in the word where one generation's wait entry has it.
#[derive(Clone, Copy, Debug)]
pub struct TimeoutWords(u64, u64);

impl TimeoutWords {
    /// The timeout in seconds.
    pub const fn seconds(self) -> u32 {
        (self.0 | self.1) as u32
    }
}

/// Builds entries with id 0, and checks nothing.
///
/// It holds a generation's differences as data, so the generation is chosen once and no entry
/// costs a branch.
#[derive(Clone, Copy, Debug)]
pub struct Encoder {
    /// All ones on A2/A3, else 0.
    on_a3: u64,
    /// All ones on A5, else 0.
    on_a5: u64,
    /// Moves a length to the upper half of a word on A2/A3, and is 0 on A5.
    a3_len_scale: u64,
    wait_flags: u64,
    remote_flags: u64,
    remote_subtype: u64,
    sdma_credit: u64,
    sdma_flags: u64,
    condition_flags: u64,
}

impl Encoder {
    /// The encoder of one generation.
    pub const fn new(generation: Generation) -> Self {
        match generation {
            Generation::A3 => Self {
                on_a3: u64::MAX,
                on_a5: 0,
                a3_len_scale: 1 << 32,
                wait_flags: NO_CREDIT,
                remote_flags: WRITE_4_BYTES,
                remote_subtype: 3 << 32,
                sdma_credit: A3_SDMA_CREDIT,
                sdma_flags: 0xF << 9 | (A3_DEFAULT_QOS as u64) << A3_QOS_SHIFT,
                condition_flags: LONGEST_CREDIT | 1 << 63,
            },
            Generation::A5 => Self {
                on_a3: 0,
                on_a5: u64::MAX,
                a3_len_scale: 0,
                wait_flags: NO_CREDIT | A5_CLEAR | 1 << 32,
                remote_flags: WRITE_4_BYTES | A5_VIRTUAL_ADDRESS,
                remote_subtype: 0,
                sdma_credit: LONGEST_CREDIT,
                sdma_flags: 0xF << 8,
                condition_flags: LONGEST_CREDIT | 1 << 31,
            },
        }
    }

    /// Sets a notify of this device.
    #[inline(always)]
    pub const fn record(&self, notify_id: u32) -> Sqe {
        Sqe([kind::RECORD as u64, LONGEST_CREDIT | notify_id as u64, 0, 0, 0, 0, 0, 0])
    }

    /// Prepares a timeout in seconds, 0 for never, for use in any number of waits.
    #[inline(always)]
    pub const fn timeout(&self, seconds: u32) -> TimeoutWords {
        TimeoutWords(seconds as u64 & self.on_a3, seconds as u64 & self.on_a5)
    }

    /// Waits for a notify of this device and clears it.
    #[inline(always)]
    pub const fn wait(&self, notify_id: u32, TimeoutWords(a3, a5): TimeoutWords) -> Sqe {
        Sqe([kind::WAIT as u64, self.wait_flags | notify_id as u64, a3, a5, 0, 0, 0, 0])
    }

    /// Writes 32 bits. A 1 written to a peer's notify register records it.
    #[inline(always)]
    pub const fn write_value(&self, address: u64, value: u32) -> Sqe {
        let target = address | self.remote_flags;
        let (kind, subtype) = (kind::WRITE_VALUE as u64, self.remote_subtype);
        Sqe([kind, LONGEST_CREDIT, target, subtype, value as u64, 0, 0, 0])
    }

    /// Copies (opcode 0) or reduces.
    #[inline(always)]
    pub const fn sdma(
        &self,
        destination: u64,
        source: u64,
        len: u32,
        opcode: u8,
        link_type: u8,
    ) -> Sqe {
        let len = len as u64;
        Sqe([
            kind::SDMA as u64,
            self.sdma_credit,
            self.sdma_flags | opcode as u64,
            len.wrapping_mul(self.a3_len_scale),
            source,
            destination,
            len & self.on_a5 | link_type as u64 & self.on_a3,
            0,
        ])
    }

    /// Runs a [`program`].
    #[inline]
    pub const fn condition(&self, words: program::Words) -> Sqe {
        let [a, b, c, d, e, f]: [u64; 6] = zerocopy::transmute!(words);
        Sqe([kind::CONDITION as u64, self.condition_flags, a, b, c, d, e, f])
    }

    /// A2/A3 only: reports that the task id has wrapped.
    pub const fn flip(flips: u16) -> Sqe {
        let mut sqe = Self::placeholder();
        sqe.0[0] |= A3_FIRMWARE_FIRST;
        sqe.0[2] = flips as u64;
        sqe
    }

    /// A2/A3 only: does nothing.
    pub const fn placeholder() -> Sqe {
        Sqe([kind::PLACEHOLDER as u64 | A3_FLIP_TASK, LONGEST_CREDIT, 0, 0, 0, 0, 0, 0])
    }

    /// A5 only: records or waits on a count notify.
    pub const fn count(op: CountOp, notify_id: u32, value: u32) -> Sqe {
        let (kind, mode) = op.kind_and_mode();
        let flags = if kind == kind::WAIT {
            NO_CREDIT | A5_CLEAR | 3 << 32
        } else {
            LONGEST_CREDIT | 2 << 32
        };
        let operand = value as u64 | (mode as u64) << 32;
        Sqe([kind as u64, flags | A5_COUNT_NOTIFY | notify_id as u64, operand, 0, 0, 0, 0, 0])
    }

    /// Writes 64 bits to a NIC. The two diagnostic fields exist on A2/A3 only.
    pub(super) const fn rdma_doorbell(
        &self,
        address: u64,
        value: u64,
        wr_len: u32,
        rdma_type: u8,
    ) -> Sqe {
        let target = address | WRITE_8_BYTES | A5_VIRTUAL_ADDRESS & self.on_a5;
        let notes = (wr_len as u64 | (rdma_type as u64) << 32) & self.on_a3;
        let subtype = 2 << 32 & self.on_a3;
        Sqe([kind::WRITE_VALUE as u64, LONGEST_CREDIT, target, subtype, value, notes, 0, 0])
    }
}

/// The word of an A5's UB doorbell that names a jetty, and its producer index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UbDoorbell(pub u64);

impl UbDoorbell {
    /// Added to the word, this raises the index by 1.
    pub const STEP: u64 = 1 << 32;

    /// The doorbell of a jetty, for the index 0.
    pub const fn new(jetty_id: u16, func_id: u8, die_id: u8) -> Self {
        Self(jetty_id as u64 | (func_id as u64) << 25 | (die_id as u64) << 63)
    }

    /// The word of `sqe`, if that is a UB doorbell.
    pub fn of(sqe: &Sqe) -> Option<Self> {
        (sqe.kind() == kind::UB).then_some(Self(sqe.0[2]))
    }

    /// The producer index: it releases the blocks before this one.
    pub const fn pi(self) -> u16 {
        (self.0 / Self::STEP) as u16
    }

    /// The same jetty's doorbell for another index.
    pub const fn at(self, pi: u16) -> Self {
        Self(self.0 & !(0xFFFF * Self::STEP) | (pi as u64 * Self::STEP))
    }

    /// The whole entry, with id 0.
    #[inline(always)]
    pub const fn sqe(self) -> Sqe {
        Sqe([kind::UB as u64, LONGEST_CREDIT | 0b11, self.0, 0, 0, 0, 0, 0])
    }
}
