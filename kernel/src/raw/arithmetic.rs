//! The reductions that the copy engine lacks, computed by the AICPU.

use aicpu_shared::hooks::AccessKind;
use aicpu_shared::sqe::Opcode;
use half::{bf16, f16};
use zerocopy::{FromBytes, IntoBytes};

use super::memory::flush;
use super::slice::{check_elements, check_same_len};
use crate::{DataType, Fault, Local, ReduceOp, Result};

impl Local<'_> {
    /// Computes `self[i] = op(self[i], source[i])` now, with the AICPU itself. It covers what
    /// [`Reduction::new`](crate::Reduction::new) refuses: products, and unsigned and 64-bit types.
    ///
    /// Queued tasks are not waited for, and nothing else may be writing these cache lines.
    /// Integers wrap. Max and min give NaN if either operand is one, and order -0 below +0.
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn compute(self, source: Local, data_type: DataType, op: ReduceOp) -> Result {
        check_elements(self, source, data_type.size())?;
        if Opcode::for_reduce(data_type, op).is_some() {
            return Err(unsupported(data_type, op));
        }
        check_same_len(self, source)?;
        flush(source.address(), source.len());
        let (kind, mut result) =
            (AccessKind::Reduce { source: source.address(), data_type, op }, Ok(()));
        // SAFETY: both slices have passed the checks, and have been flushed.
        self.access(kind, &mut || result = unsafe { self.reduce(source, data_type, op) })?;
        result
    }

    /// # Safety
    /// The slices are equally long, and are whole, aligned elements of `data_type`.
    unsafe fn reduce(self, source: Local, data_type: DataType, op: ReduceOp) -> Result {
        use DataType::*;
        use ReduceOp::*;
        let pick = |a: f64, b: f64, first: bool| match a.is_nan() || b.is_nan() {
            true => f64::NAN,
            false if first => a,
            false => b,
        };
        // SAFETY: the caller's promise; and each closure takes elements of `data_type`'s size.
        unsafe {
            match (op, data_type) {
                // Wrapping sums and products have the same bits, signed or not.
                (Prod, I8 | U8) => self.combine(source, u8::wrapping_mul),
                (Prod, I16 | U16) => self.combine(source, u16::wrapping_mul),
                (Prod, I32 | U32) => self.combine(source, u32::wrapping_mul),
                (Prod, I64 | U64) => self.combine(source, u64::wrapping_mul),
                (Prod, F16) => self.combine(source, |a: f16, b| a * b),
                (Prod, Bf16) => self.combine(source, |a: bf16, b| a * b),
                (Prod, F32) => self.combine(source, |a: f32, b| a * b),
                (Prod, F64) => self.combine(source, |a: f64, b| a * b),
                (Sum, U8) => self.combine(source, u8::wrapping_add),
                (Sum, U16) => self.combine(source, u16::wrapping_add),
                (Sum, U32) => self.combine(source, u32::wrapping_add),
                (Sum, I64 | U64) => self.combine(source, u64::wrapping_add),
                (Sum, F64) => self.combine(source, |a: f64, b| a + b),
                (Max, U8) => self.combine(source, u8::max),
                (Max, U16) => self.combine(source, u16::max),
                (Max, U32) => self.combine(source, u32::max),
                (Max, U64) => self.combine(source, u64::max),
                (Max, I64) => self.combine(source, i64::max),
                (Max, F64) => self.combine(source, |a, b| pick(a, b, a.total_cmp(&b).is_gt())),
                (Min, U8) => self.combine(source, u8::min),
                (Min, U16) => self.combine(source, u16::min),
                (Min, U32) => self.combine(source, u32::min),
                (Min, U64) => self.combine(source, u64::min),
                (Min, I64) => self.combine(source, i64::min),
                (Min, F64) => self.combine(source, |a, b| pick(a, b, a.total_cmp(&b).is_lt())),
                _ => return Err(unsupported(data_type, op)),
            }
        }
        Ok(())
    }

    /// Computes `self[i] = combine(self[i], source[i])`.
    ///
    /// # Safety
    /// The slices are equally long, and are whole, aligned elements of type `T`.
    #[inline(always)]
    unsafe fn combine<T: FromBytes + IntoBytes>(self, source: Local, combine: impl Fn(T, T) -> T) {
        let (to, from) = (self.address() as *mut T, source.address() as *const T);
        for index in 0..self.len() as usize / size_of::<T>() {
            // SAFETY: the caller's promise; both are live, and any bytes are a `T`.
            unsafe { to.add(index).write(combine(to.add(index).read(), from.add(index).read())) };
        }
    }
}

fn unsupported(data_type: DataType, op: ReduceOp) -> Fault {
    Fault::UnsupportedReduce { data_type: data_type as u64, op: op as u64 }
}
