//! The arithmetic of the SDMA engine, which copies and reduces.
//!
//! Integers wrap. Max and min give NaN if either operand is one, and order -0 below +0. Half
//! precision types are computed in `f32` and rounded to nearest even.

use aicpu_shared::{DataType, ReduceOp};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The element type and the operator of a reduction.
pub type Reduction = (DataType, ReduceOp);

/// Below this size, waking another core costs more than it saves.
const PARALLEL_BYTES: usize = 2 << 20;

/// Copies `len` bytes to `to`, or reduces them into it.
///
/// # Safety
/// Both ranges are live, and do not overlap.
pub unsafe fn apply(to: *mut u8, from: *const u8, len: usize, reduce: Option<Reduction>) {
    // SAFETY: the caller's promise.
    let (to, from) =
        unsafe { (std::slice::from_raw_parts_mut(to, len), std::slice::from_raw_parts(from, len)) };
    let run = |to: &mut [u8], from: &[u8]| match reduce {
        Some(reduction) => reduce_bytes(to, from, reduction),
        None => to.copy_from_slice(from),
    };
    if len < PARALLEL_BYTES {
        return run(to, from);
    }
    let share = len
        .div_ceil(rayon_core::current_num_threads().min(len / (PARALLEL_BYTES / 2)))
        .next_multiple_of(64);
    let mut shares = to.chunks_mut(share).zip(from.chunks(share));
    rayon_core::in_place_scope(|scope| {
        let own = shares.next();
        shares.for_each(|(to, from)| scope.spawn(move |_| run(to, from)));
        own.into_iter().for_each(|(to, from)| run(to, from));
    });
}

/// Reduces `from` into `to`, which both hold whole and aligned elements. It knows every type and
/// operator, as the AICPU does. Entries can name only those of the SDMA engine.
pub fn reduce_bytes(to: &mut [u8], from: &[u8], (data_type, op): Reduction) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(to: &mut [u8], from: &[u8], data_type: DataType, op: ReduceOp) {
            reduce(to, from, data_type, op);
        }
        // SAFETY: the processor has the feature.
        return unsafe { wide(to, from, data_type, op) };
    }
    reduce(to, from, data_type, op);
}

#[inline(always)]
fn reduce(to: &mut [u8], from: &[u8], data_type: DataType, op: ReduceOp) {
    macro_rules! integers {
        ($type:ty) => {
            match op {
                ReduceOp::Max => zip(elements(to, from), <$type>::max),
                ReduceOp::Min => zip(elements(to, from), <$type>::min),
                ReduceOp::Prod => zip(elements(to, from), <$type>::wrapping_mul),
                _ => zip(elements(to, from), <$type>::wrapping_add),
            }
        };
    }
    match data_type {
        DataType::I8 => integers!(i8),
        DataType::I16 => integers!(i16),
        DataType::I32 => integers!(i32),
        DataType::I64 => integers!(i64),
        DataType::U8 => integers!(u8),
        DataType::U16 => integers!(u16),
        DataType::U32 => integers!(u32),
        DataType::U64 => integers!(u64),
        DataType::F64 => zip(elements(to, from), |a: f64, b| match op {
            ReduceOp::Sum => a + b,
            ReduceOp::Prod => a * b,
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            _ if a.total_cmp(&b).is_gt() == (op == ReduceOp::Max) => a,
            _ => b,
        }),
        DataType::F16 => halves(elements(to, from), op),
        DataType::Bf16 => floats(
            elements(to, from),
            op,
            |value: bf16| f32::from_bits(u32::from(value.to_bits()) << 16),
            bf16::from_f32,
        ),
        _ => floats(elements(to, from), op, |value| value, |value| value),
    }
}

#[inline(always)]
fn elements<'a, T: FromBytes + IntoBytes + Immutable>(
    to: &'a mut [u8],
    from: &'a [u8],
) -> (&'a mut [T], &'a [T]) {
    let whole = <[T]>::mut_from_bytes(to).ok().zip(<[T]>::ref_from_bytes(from).ok());
    whole.expect("reduces are checked for whole, aligned elements")
}

#[inline(always)]
fn zip<T: Copy>((to, from): (&mut [T], &[T]), combine: impl Fn(T, T) -> T) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = combine(*to, from));
}

#[inline(always)]
fn floats<T: Copy>(
    slices: (&mut [T], &[T]),
    op: ReduceOp,
    widen: impl Fn(T) -> f32,
    narrow: impl Fn(f32) -> T,
) {
    let pick = |a: f32, b: f32, wanted| match a.is_nan() || b.is_nan() {
        true => f32::NAN,
        false if a.total_cmp(&b) == wanted => a,
        false => b,
    };
    match op {
        ReduceOp::Max => {
            zip(slices, |a, b| narrow(pick(widen(a), widen(b), std::cmp::Ordering::Greater)))
        }
        ReduceOp::Min => {
            zip(slices, |a, b| narrow(pick(widen(a), widen(b), std::cmp::Ordering::Less)))
        }
        ReduceOp::Prod => zip(slices, |a, b| narrow(widen(a) * widen(b))),
        _ => zip(slices, |a, b| narrow(widen(a) + widen(b))),
    }
}

/// Reduces `f16` in blocks, because only whole slices convert with vector instructions.
#[inline(always)]
fn halves((to, from): (&mut [f16], &[f16]), op: ReduceOp) {
    const BLOCK: usize = 512;
    let (mut left, mut right) = ([0.0; BLOCK], [0.0; BLOCK]);
    for (to, from) in to.chunks_mut(BLOCK).zip(from.chunks(BLOCK)) {
        let (left, right) = (&mut left[..to.len()], &mut right[..to.len()]);
        to.convert_to_f32_slice(left);
        from.convert_to_f32_slice(right);
        floats((left, right), op, |value| value, |value| value);
        to.convert_from_f32_slice(left);
    }
}
