//! What the copy engine can compute.

use crate::{DataType, ReduceOp};

/// An operation of the copy engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum EngineOp {
    /// `dst += src`
    Sum = 1,
    /// `dst = max(dst, src)`
    Max = 2,
    /// `dst = min(dst, src)`
    Min = 3,
    /// Encodable, but what it computes is not documented.
    Equal = 4,
}

impl EngineOp {
    /// Every operation.
    pub const ALL: [Self; 4] = [Self::Sum, Self::Max, Self::Min, Self::Equal];

    /// The short lower-case name.
    pub const fn name(self) -> &'static str {
        match self.reduce_op() {
            Some(op) => op.name(),
            None => "equal",
        }
    }

    /// The matching [`ReduceOp`], if there is one.
    pub const fn reduce_op(self) -> Option<ReduceOp> {
        match self {
            Self::Sum => Some(ReduceOp::Sum),
            Self::Max => Some(ReduceOp::Max),
            Self::Min => Some(ReduceOp::Min),
            Self::Equal => None,
        }
    }
}

/// A data type and operation that the copy engine has a code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    data_type: DataType,
    op: EngineOp,
    byte: u8,
}

impl Opcode {
    /// The code for this combination. It is `None` for unsigned and 64-bit types.
    #[inline]
    pub const fn new(data_type: DataType, op: EngineOp) -> Option<Self> {
        // A table, by `DataType` number, costs a kernel less than a jump.
        const NONE: u8 = 0xFF;
        const TYPE_CODES: [u8; 12] =
            [0x00, 0x10, 0x20, 0x60, 0x70, NONE, NONE, NONE, NONE, NONE, NONE, 0x80];
        match TYPE_CODES[data_type as usize] {
            NONE => None,
            type_code => Some(Self { data_type, op, byte: type_code | op as u8 }),
        }
    }

    /// As [`new`](Self::new), and also `None` for a product.
    #[inline]
    #[doc(hidden)]
    pub const fn for_reduce(data_type: DataType, op: ReduceOp) -> Option<Self> {
        let op = match op {
            ReduceOp::Sum => EngineOp::Sum,
            ReduceOp::Max => EngineOp::Max,
            ReduceOp::Min => EngineOp::Min,
            ReduceOp::Prod => return None,
        };
        Self::new(data_type, op)
    }

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        let op = *EngineOp::ALL.get(usize::from(byte & 0xF).checked_sub(1)?)?;
        DataType::ALL
            .iter()
            .filter_map(|&data_type| Self::new(data_type, op))
            .find(|code| code.byte == byte)
    }

    /// The type of the elements.
    pub const fn data_type(self) -> DataType {
        self.data_type
    }

    /// The operation.
    pub const fn op(self) -> EngineOp {
        self.op
    }

    /// The byte in the SQE.
    #[doc(hidden)]
    pub const fn byte(self) -> u8 {
        self.byte
    }
}
