//! Copies and reductions whose operands have been checked.

use aicpu_shared::sqe::{Encoder, Opcode, Sqe};
use aicpu_shared::wqe::Reduce;

use crate::raw::primitives::Operands;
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
// The fields share one word, in the order that takes the fewest instructions to unpack.
#[repr(C)]
pub struct Reduction {
    /// The logarithm of an element's size, and that size less 1.
    element_shift: u8,
    element_mask: u8,
    opcode: u8,
    /// The numbers that HCCL's primitives take.
    op: u8,
    data_type: u32,
    /// Aligns the word. With `repr(align)`, users could not put this type into a packed struct.
    alignment: [u64; 0],
}

impl Reduction {
    /// Fails if the copy engine lacks the combination. [`Local::compute`](crate::Local::compute)
    /// does those on the AICPU.
    #[inline]
    pub fn new(data_type: DataType, op: ReduceOp) -> Result<Self> {
        let unsupported = Fault::UnsupportedReduce { data_type: data_type as u64, op: op as u64 };
        let opcode = Opcode::for_reduce(data_type, op).ok_or(unsupported)?.byte();
        let element_mask = data_type.size() as u8 - 1;
        let element_shift = data_type.size().trailing_zeros() as u8;
        let (op, data_type) = (op as u8, data_type as u32);
        Ok(Self { element_shift, element_mask, opcode, op, data_type, alignment: [] })
    }

    #[inline(always)]
    pub(crate) fn over_ub(self) -> Reduce {
        Reduce::of_engine(self.opcode)
    }
}

/// A copy of `len` bytes, which may reduce into the destination.
#[derive(Clone, Copy)]
pub struct Dma {
    pub to: u64,
    pub from: u64,
    pub len: u64,
    pub reduce: Option<Reduction>,
}

impl Dma {
    /// Checks that the slices are equally long, and for a reduction whole, aligned elements.
    #[inline(always)]
    pub fn new<const D: bool, const S: bool>(
        to: Slice<D>,
        from: Slice<S>,
        reduce: Option<Reduction>,
    ) -> Result<Self> {
        check_elements(to, from, reduce.map_or(1, |reduce| u64::from(reduce.element_mask) + 1))?;
        check_same_len(to, from)?;
        Ok(Self { to: to.address(), from: from.address(), len: from.len(), reduce })
    }

    /// Whether it is exactly one SQE, where an SQE moves at most `max_bytes`.
    #[inline(always)]
    pub fn is_one_sqe(self, max_bytes: u64) -> bool {
        self.len.wrapping_sub(1) < max_bytes
    }

    /// What builds the SQE of a copy that [is one](Self::is_one_sqe).
    #[inline(always)]
    pub fn builder(self, link: LinkType) -> impl Copy + Fn(&Encoder) -> Sqe {
        let Self { to, from, len, reduce } = self;
        let (len, opcode) = (len as u32, reduce.map_or(0, |reduce| reduce.opcode));
        #[inline(always)]
        move |encoder| encoder.sdma(to, from, len, opcode, link as u8)
    }

    /// The copy as HCCL's primitives take it.
    #[inline(always)]
    pub fn operands(self) -> Operands {
        let Self { to, from, len, reduce } = self;
        let amount = reduce.map_or(len, |own| len.wrapping_shr(own.element_shift.into()));
        Operands { to, from, amount, reduce: reduce.map(|own| (own.data_type, own.op.into())) }
    }

    /// Splits the copy into parts that are each one SQE. There are none for no bytes.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        (0..self.len.div_ceil(MAX_SQE_BYTES)).map(move |part| {
            let done = part * MAX_SQE_BYTES;
            let len = MAX_SQE_BYTES.min(self.len - done);
            Self { to: self.to + done, from: self.from + done, len, ..self }
        })
    }
}
