//! Copies and reductions whose operands have been checked.

use aicpu_shared::sqe::{Encoder, Opcode, Sqe};

use crate::raw::slice::{check_elements, check_same_len};
use crate::{DataType, Fault, LinkType, ReduceOp, Result, Slice};

/// The longest copy in one SQE. It is below the field's limit of 2^32, and is a whole number of
/// elements of every type.
pub const MAX_SQE_BYTES: u64 = 1 << 31;
/// The longest copy that the fast path takes. It fits a 32-bit immediate, which saves an instruction.
pub const MAX_INLINE_BYTES: u64 = MAX_SQE_BYTES - 1;

/// A data type and operator that the copy engine supports: sum, max and min of `i8`, `i16`,
/// `i32`, `f16`, `bf16` and `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    opcode: u8,
    element_bytes: u8,
}

impl Reduction {
    /// Fails if the copy engine lacks the combination. [`Local::compute`](crate::Local::compute)
    /// does those on the AICPU.
    #[inline]
    pub fn new(data_type: DataType, op: ReduceOp) -> Result<Self> {
        let unsupported = Fault::UnsupportedReduce { data_type: data_type as u64, op: op as u64 };
        let opcode = Opcode::for_reduce(data_type, op).ok_or(unsupported)?.byte();
        Ok(Self { opcode, element_bytes: data_type.size() as u8 })
    }
}

/// A copy of `len` bytes, which reduces into the destination unless `opcode` is 0.
#[derive(Clone, Copy)]
pub struct Dma {
    pub to: u64,
    pub from: u64,
    pub len: u64,
    pub opcode: u8,
}

impl Dma {
    /// Checks that the slices are equally long, and for a reduction whole, aligned elements.
    #[inline(always)]
    pub fn new<const D: bool, const S: bool>(
        to: Slice<D>,
        from: Slice<S>,
        reduce: Option<Reduction>,
    ) -> Result<Self> {
        let Reduction { opcode, element_bytes } =
            reduce.unwrap_or(Reduction { opcode: 0, element_bytes: 1 });
        check_elements(to, from, element_bytes.into())?;
        check_same_len(to, from)?;
        Ok(Self { to: to.address(), from: from.address(), len: from.len(), opcode })
    }

    /// Whether it is exactly one SQE, where an SQE moves at most `max_bytes`.
    #[inline(always)]
    pub fn is_one_sqe(self, max_bytes: u64) -> bool {
        self.len.wrapping_sub(1) < max_bytes
    }

    /// The SQE of a copy that [is one](Self::is_one_sqe).
    #[inline(always)]
    pub fn encode(self, encoder: &Encoder, link: LinkType) -> Sqe {
        encoder.sdma(self.to, self.from, self.len as u32, self.opcode, link as u8)
    }
}
