//! Generates inputs, and computes on the host the results that they should give.

use aicpu::{DataType, Element, ReduceOp, bf16, f16};

use self::Source::{Input, Reduced, Zeros};
use super::{Layer, Operation, Workload};
use crate::outcome::Failure;
use crate::values::with_element;

/// How many ranks contribute to each element of a floating-point reduction. With this few small
/// integers, the sum and the product are exact in every type and in any order.
const CONTRIBUTORS: usize = 8;

/// Where a piece of a result comes from.
#[derive(Clone, Copy)]
pub enum Source {
    /// The input of this rank.
    Input(u32),
    /// The reduction of all inputs.
    Reduced,
    Zeros,
}

/// A byte range of a source.
pub type Piece = (Source, std::ops::Range<usize>);

trait Number: Element {
    fn from_small(value: i8) -> Self;
    fn combine(self, other: Self, op: ReduceOp) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $from:expr, $add:expr, $multiply:expr;)*) => {$(
        impl Number for $type {
            fn from_small(value: i8) -> Self {
                $from(value)
            }

            fn combine(self, other: Self, op: ReduceOp) -> Self {
                match op {
                    ReduceOp::Sum => $add(self, other),
                    ReduceOp::Prod => $multiply(self, other),
                    ReduceOp::Max => self.max(other),
                    _ => self.min(other),
                }
            }
        }
    )*};
    (integers $($type:ty),*) => { numbers! { $($type: |value| value as $type, <$type>::wrapping_add, <$type>::wrapping_mul;)* } };
    (floats $($type:ty),*) => { numbers! { $($type: <$type>::from, std::ops::Add::add, std::ops::Mul::mul;)* } };
}
numbers!(integers i8, u8, i16, u16, i32, u32, i64, u64);
numbers!(floats f16, bf16, f32, f64);

impl Workload {
    fn reduces_floats(&self) -> bool {
        use DataType::{Bf16, F16, F32, F64};
        self.operation.reduces() && matches!(self.data_type, F16 | Bf16 | F32 | F64)
    }

    pub fn generate(&self, rank: u32) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(rank.into());
        let mut bytes = vec![0; self.input_bytes(rank) as usize];
        random.fill(&mut bytes);
        if self.reduces_floats() {
            with_element!(self.data_type, T => self.make_exact::<T>(rank, &mut bytes));
        }
        bytes
    }

    /// Replaces random bytes by numbers that reduce without rounding. Which ranks contribute
    /// rotates from one element to the next, and the others hold the identity.
    fn make_exact<T: Number>(&self, rank: u32, bytes: &mut [u8]) {
        let mut positions = (0..self.ranks as usize).cycle().skip(rank as usize);
        for (element, position) in bytes.chunks_exact_mut(size_of::<T>()).zip(&mut positions) {
            let value = match (self.op, position < CONTRIBUTORS) {
                (ReduceOp::Sum, true) => element[0] as i8 / 9,
                (ReduceOp::Sum, false) => 0,
                (ReduceOp::Prod, true) => [-2, -1, 1, 2][usize::from(element[0] % 4)],
                (ReduceOp::Prod, false) => 1,
                _ => element[0] as i8,
            };
            element.copy_from_slice(T::from_small(value).as_bytes());
        }
    }

    fn reduce<T: Number>(&self, inputs: &[Vec<u8>]) -> Vec<u8> {
        let read = |bytes: &[u8]| T::read_from_bytes(bytes).expect("one element");
        let mut result = inputs[0].clone();
        for input in &inputs[1..] {
            let size = size_of::<T>();
            for (into, from) in result.chunks_exact_mut(size).zip(input.chunks_exact(size)) {
                into.copy_from_slice(read(into).combine(read(from), self.op).as_bytes());
            }
        }
        result
    }

    /// Lists the pieces that make up the result of `rank`, in order.
    pub fn result_pieces(&self, rank: u32) -> Vec<Piece> {
        let (ranks, whole) = (self.ranks, 0..self.bytes as usize);
        let len = whole.end / (ranks * self.repeats) as usize;
        let own_block = |repeat: u32| {
            let start = (repeat * ranks + rank) as usize * len;
            start..start + len
        };
        match self.operation {
            Operation::Send => vec![(Input(0), whole)],
            Operation::Broadcast => vec![(Input(self.root), whole)],
            Operation::Scatter => vec![(Input(self.root), own_block(0))],
            Operation::AllGather => {
                (0..ranks).map(|source| (Input(source), whole.clone())).collect()
            }
            Operation::Mc2 | Operation::AllToAll => (0..ranks * self.repeats)
                .map(|block| (Input(block % ranks), own_block(block / ranks)))
                .collect(),
            Operation::ReduceScatter => vec![(Reduced, own_block(0))],
            Operation::AllReduce | Operation::Reduce | Operation::Barrier => vec![(Reduced, whole)],
            Operation::Dispatch | Operation::Combine => {
                self.layer.iter().flat_map(|layer| self.row_pieces(layer, rank)).collect()
            }
        }
    }

    fn row_pieces(&self, layer: &Layer, rank: u32) -> impl Iterator<Item = Piece> {
        let len = self.row_bytes(layer) as usize;
        layer.sources(rank).into_iter().map(move |source| match source {
            Some((source, row)) => (Input(source), row * len..(row + 1) * len),
            None => (Zeros, 0..len),
        })
    }

    /// Compares `results` with the host's own. Returns `false` for a reduction of the user's
    /// floating-point data, which cannot be compared because its rounding depends on the order.
    pub fn verify(
        &self,
        inputs: &[Vec<u8>],
        results: &[&[u8]],
        generated: bool,
    ) -> Result<bool, Failure> {
        if self.reduces_floats() && !generated {
            return Ok(false);
        }
        let reduce = || with_element!(self.data_type, T => self.reduce::<T>(inputs));
        let reduced = self.operation.reduces().then(reduce).unwrap_or_default();
        for rank in (0..self.ranks).filter(|&rank| self.has_result(rank)) {
            let mut rest = results[rank as usize];
            let matches = self.result_pieces(rank).into_iter().all(|(source, range)| {
                rest.split_off(..range.len()).is_some_and(|piece| match source {
                    Input(source) => *piece == inputs[source as usize][range],
                    Reduced => *piece == reduced[range],
                    Zeros => piece.iter().all(|&byte| byte == 0),
                })
            });
            if !matches || !rest.is_empty() {
                let message = format!("the result of rank {rank} differs from a plain computation");
                return Err(Failure::failed("wrong-result", &[rank], message));
            }
        }
        Ok(true)
    }
}
