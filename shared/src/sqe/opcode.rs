//! What the copy engine can compute.

use crate::{DataType, ReduceOp};

/// An operation of the copy engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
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

    /// The reduction that this is, if any.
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
    /// `None` for unsigned and 64-bit types.
    pub const fn new(data_type: DataType, op: EngineOp) -> Option<Self> {
        let type_code = match data_type {
            DataType::I8 => 0x00,
            DataType::I16 => 0x10,
            DataType::I32 => 0x20,
            DataType::F16 => 0x60,
            DataType::F32 => 0x70,
            DataType::Bf16 => 0x80,
            _ => return None,
        };
        Some(Self { data_type, op, byte: type_code | op as u8 })
    }

    /// As [`new`](Self::new), and also `None` for a product.
    pub const fn for_reduce(data_type: DataType, op: ReduceOp) -> Option<Self> {
        match op {
            ReduceOp::Sum => Self::new(data_type, EngineOp::Sum),
            ReduceOp::Max => Self::new(data_type, EngineOp::Max),
            ReduceOp::Min => Self::new(data_type, EngineOp::Min),
            ReduceOp::Prod => None,
        }
    }

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        let op = *EngineOp::ALL.get(usize::from(byte & 0xF).checked_sub(1)?)?;
        DataType::ALL
            .iter()
            .filter_map(|&data_type| Self::new(data_type, op))
            .find(|code| code.byte == byte)
    }

    /// The elements' type.
    pub const fn data_type(self) -> DataType {
        self.data_type
    }

    /// The operation.
    pub const fn op(self) -> EngineOp {
        self.op
    }

    /// The byte in the SQE.
    pub const fn byte(self) -> u8 {
        self.byte
    }
}
