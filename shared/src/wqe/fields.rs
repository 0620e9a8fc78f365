//! The parts of a work request.

use core::fmt;

use bitflags::bitflags;

use crate::DataType;
use crate::sqe::EngineOp;

/// The width of a remote token id.
pub const TOKEN_ID_BITS: u32 = 20;
/// The width of the number of a transport path.
pub const TPN_BITS: u32 = 24;

bitflags! {
    /// How a WQE is ordered with the earlier ones of its jetty. With neither of the first two flags
    /// it is not ordered at all.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// It may pass any earlier WQE, but no later strong one passes it.
        const RELAXED = 1 << 16;
        /// It passes no earlier relaxed or strong WQE, except that a write needs a fence to follow reads.
        const STRONG = 2 << 16;
        /// Its completion is reported after those of earlier WQEs.
        const COMPLETES_IN_ORDER = 1 << 18;
        /// As a write, it starts only when all earlier reads have been answered.
        const FENCE = 1 << 19;
        /// It produces the completion that its doorbell waits for.
        const COMPLETION = 1 << 21;
    }
}

impl Flags {
    /// It starts after all earlier WQEs.
    pub const ORDERED: Self = Self::STRONG.union(Self::COMPLETES_IN_ORDER).union(Self::FENCE);
    /// Those of the last WQE that a doorbell releases, and of no other.
    pub const LAST: Self = Self::ORDERED.union(Self::COMPLETION);

    /// The first word of a WQE, with these flags in place of its own.
    pub const fn replace_in(self, word: u64) -> u64 {
        word & !(Self::all().bits() as u64) | self.bits() as u64
    }

    /// The two bits of the placement order, as a number.
    pub const fn order(self) -> u32 {
        self.bits() >> 16 & 3
    }
}

wire_structs! {
    /// The address of a UB port, in the byte order in which the system reports it.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct Eid(pub [u8; 16]);
}

impl fmt::Display for Eid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// The port that a WQE goes to, and the transport path that leads there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The number of the path.
    pub tpn: u32,
    /// The port's address as a WQE has it, with its bytes reversed.
    pub(super) eid: [u64; 2],
}

impl Peer {
    /// The port at `eid`, over the path `tpn`.
    pub const fn new(tpn: u32, Eid(eid): Eid) -> Self {
        let reversed = u128::from_be_bytes(eid);
        Self { tpn, eid: [reversed as u64, (reversed >> 64) as u64] }
    }

    /// The port's address.
    pub const fn eid(self) -> Eid {
        Eid(((self.eid[1] as u128) << 64 | self.eid[0] as u128).to_be_bytes())
    }
}

/// A place in a segment, which is memory that the peer has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The address that the peer itself uses.
    pub address: u64,
    /// Names the segment.
    pub token_id: u32,
    /// The segment's password.
    pub token_value: u32,
}

/// A scatter/gather element: the local side of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sge {
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub len: u32,
    /// The id of a local segment's token.
    pub token_id: u32,
}

/// A data type and an operation that UB has a code for: the type's in bits 3:0, and the other above.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduce(pub(super) u8);

impl Reduce {
    /// The types, by their codes.
    const TYPES: [DataType; 9] = {
        use DataType::{Bf16, F16, F32, I8, I16, I32, U8, U16, U32};
        [I8, I16, I32, U8, U16, U32, F16, F32, Bf16]
    };
    /// The operations, by their codes from 8 on.
    const OPS: [EngineOp; 4] = [EngineOp::Max, EngineOp::Min, EngineOp::Sum, EngineOp::Equal];

    /// The code for this combination. It is `None` for 64-bit types.
    pub fn new(data_type: DataType, op: EngineOp) -> Option<Self> {
        let data_type = Self::TYPES.iter().position(|&known| known == data_type)?;
        let op = 8 + Self::OPS.iter().position(|&known| known == op)?;
        Some(Self((op << 4 | data_type) as u8))
    }

    /// The same reduction as the copy engine's [`Opcode::byte`](crate::sqe::Opcode::byte). The two
    /// number the types alike.
    #[inline(always)]
    pub const fn of_engine(byte: u8) -> Self {
        const OP_CODES: [u8; 4] = [0xB0, 0xA0, 0x80, 0x90];
        Self(OP_CODES[byte as usize % 4] | byte >> 4)
    }

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        let is_known =
            usize::from(byte & 0xF) < Self::TYPES.len() && (8..12).contains(&(byte >> 4));
        is_known.then_some(Self(byte))
    }

    /// The type of the elements.
    pub fn data_type(self) -> DataType {
        Self::TYPES[usize::from(self.0 & 0xF) % Self::TYPES.len()]
    }

    /// The operation.
    pub fn op(self) -> EngineOp {
        Self::OPS[usize::from(self.0 >> 4) % Self::OPS.len()]
    }
}
