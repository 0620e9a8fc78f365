//! An entry's 64 bytes, and the fields that can be read without decoding it.

/// Width of an address in write-value and MC2 entries.
pub const ADDRESS_BITS: u32 = 49;

/// In word 1 of a record or a wait: the notify is a count notify.
pub(super) const A5_COUNT_NOTIFY: u64 = 1 << 30;

/// The SQE types, in bits 5:0 of byte 0.
pub mod kind {
    /// Does nothing, or tells the firmware that the task id has wrapped (a flip).
    pub const PLACEHOLDER: u8 = 3;
    /// Sets a notify.
    pub const RECORD: u8 = 6;
    /// Waits for a notify.
    pub const WAIT: u8 = 7;
    /// Writes an immediate.
    pub const WRITE_VALUE: u8 = 8;
    /// Rings a UB jetty.
    pub const UB: u8 = 9;
    /// Copies or reduces.
    pub const SDMA: u8 = 11;
    /// Runs a small program.
    pub const CONDITION: u8 = 20;
}

/// A chip generation, which decides how entries are encoded. An entry does not say which it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Generation {
    /// Atlas A2 and A3.
    A3 = 3,
    /// Ascend 950.
    A5 = 5,
}

impl Generation {
    /// The generation with this wire number.
    #[doc(hidden)]
    pub const fn from_code(code: u32) -> Option<Self> {
        match code {
            3 => Some(Self::A3),
            5 => Some(Self::A5),
            _ => None,
        }
    }

    /// Width of a notify id.
    #[doc(hidden)]
    pub const fn notify_id_bits(self) -> u32 {
        match self {
            Self::A3 => 13,
            Self::A5 => 17,
        }
    }
}

impl core::fmt::Display for Generation {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "a{}", *self as u8)
    }
}

wire_structs! {
    /// One 64-byte entry, as eight little-endian words.
    pub struct Sqe(pub [u64; 8]);
}
pin_sizes!(Sqe = 64);
const _: () = assert!(cfg!(target_endian = "little"), "the device is little-endian");

impl Sqe {
    /// Its type, one of [`kind`].
    #[doc(hidden)]
    pub const fn kind(&self) -> u8 {
        self.0[0] as u8 & 0x3F
    }

    /// Bytes 4 to 7: on A2/A3 the stream id and above it the task id, on A5 the SQE id.
    pub const fn id(&self) -> u32 {
        (self.0[0] >> 32) as u32
    }

    /// The same entry under another id.
    #[inline(always)]
    pub const fn with_id(mut self, id: u32) -> Self {
        self.0[0] = self.0[0] & 0xFFFF_FFFF | (id as u64) << 32;
        self
    }

    /// Whether it waits on an A5's count notify.
    #[doc(hidden)]
    pub const fn is_count_wait(&self) -> bool {
        self.kind() == kind::WAIT && self.0[1] & A5_COUNT_NOTIFY != 0
    }

    /// The entry's credit: how long the hardware watchdog lets it run, in steps of 2^32 ns. It is
    /// `None` if the watchdog is off.
    #[doc(hidden)]
    pub const fn credit(&self) -> Option<u8> {
        match (self.0[1] >> 48) as u8 {
            255 => None,
            credit => Some(credit),
        }
    }

    /// The number of bytes that an SDMA entry moves.
    #[doc(hidden)]
    pub fn sdma_len(&self, generation: Generation) -> u64 {
        if generation == Generation::A3 { self.0[3] >> 32 } else { self.0[6] & 0xFFFF_FFFF }
    }

    /// The source and destination of an SDMA entry, which both generations keep in one place.
    #[doc(hidden)]
    pub fn sdma_addresses_mut(&mut self) -> Option<[&mut u64; 2]> {
        let is_sdma = self.kind() == kind::SDMA;
        let [_, _, _, _, source, destination, ..] = &mut self.0;
        is_sdma.then_some([source, destination])
    }

    /// Adds to the source and the destination of an SDMA entry. For other kinds both must be 0.
    #[doc(hidden)]
    #[inline(always)]
    pub fn moved_by(mut self, source: u64, destination: u64) -> Self {
        self.0[4] = self.0[4].wrapping_add(source);
        self.0[5] = self.0[5].wrapping_add(destination);
        self
    }
}
