//! Reductions as a plain host program computes them.

use std::fmt::Debug;

use aicpu::{Element, ReduceOp, bf16, f16};

pub trait Number: Element + PartialEq + Debug + Default {
    /// Integers take any value. Floats are small, so that the order of a reduction cannot matter.
    fn random(random: &mut fastrand::Rng, op: ReduceOp) -> Self;
    fn apply(self, other: Self, op: ReduceOp) -> Self;
}

macro_rules! numbers {
    (integers: $($integer:ty),*; floats: $($float:ty),*) => {
        $(impl Number for $integer {
            fn random(random: &mut fastrand::Rng, _: ReduceOp) -> Self {
                // Odd, or a product of many would be 0.
                random.u64(..) as Self | 1
            }

            fn apply(self, other: Self, op: ReduceOp) -> Self {
                [self.wrapping_add(other), self.wrapping_mul(other), self.max(other), self.min(other)][op as usize]
            }
        })*
        $(impl Number for $float {
            fn random(random: &mut fastrand::Rng, op: ReduceOp) -> Self {
                Self::from(if op == ReduceOp::Prod { [-1, 1, 1, 2][random.usize(..4)] } else { random.i8(-6..=6) })
            }

            fn apply(self, other: Self, op: ReduceOp) -> Self {
                [self + other, self * other, self.max(other), self.min(other)][op as usize]
            }
        })*
    };
}
numbers!(integers: i8, u8, i16, u16, i32, u32, i64, u64; floats: f16, bf16, f32, f64);

pub fn reduce<T: Number>(inputs: &[Vec<T>], op: ReduceOp) -> Vec<T> {
    let combine = |so_far: Vec<T>, input: &Vec<T>| {
        so_far.iter().zip(input).map(|(&a, &b)| a.apply(b, op)).collect()
    };
    inputs[1..].iter().fold(inputs[0].clone(), combine)
}
