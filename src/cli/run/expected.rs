//! Generated inputs, and what a plain computation on the host makes of them.

use aicpu::{DataType, Element, ReduceOp, bf16, f16};

use super::{Job, Operation};
use crate::outcome::Failure;
use crate::values::with_element;

/// So few small whole numbers have an exact sum and product in every type, in any order.
const CONTRIBUTORS: usize = 8;

/// Some bytes of one rank's input, or with `None` of the reduction of all inputs.
pub type Piece = (Option<u32>, std::ops::Range<usize>);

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

impl Job {
    fn reduces_floats(&self) -> bool {
        self.operation.reduces()
            && matches!(
                self.data_type,
                DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64
            )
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

    /// Replaces random bytes by numbers whose reduction has no rounding. The ranks take turns to
    /// contribute.
    fn make_exact<T: Number>(&self, rank: u32, bytes: &mut [u8]) {
        let mut turns = (0..self.ranks as usize).cycle().skip(rank as usize);
        for (element, turn) in bytes.chunks_exact_mut(size_of::<T>()).zip(&mut turns) {
            let value = match (self.op, turn < CONTRIBUTORS) {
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
            for (into, from) in
                result.chunks_exact_mut(size_of::<T>()).zip(input.chunks_exact(size_of::<T>()))
            {
                into.copy_from_slice(read(into).combine(read(from), self.op).as_bytes());
            }
        }
        result
    }

    /// What the result of `rank` is made of, in order.
    pub fn pieces(&self, rank: u32) -> Vec<Piece> {
        let (ranks, whole) = (self.ranks, 0..self.bytes as usize);
        let len = whole.end / (ranks * self.repeats) as usize;
        let own_block = |repeat: u32| {
            let start = (repeat * ranks + rank) as usize * len;
            start..start + len
        };
        match self.operation {
            Operation::Send => vec![(Some(0), whole)],
            Operation::Broadcast => vec![(Some(self.root), whole)],
            Operation::Scatter => vec![(Some(self.root), own_block(0))],
            Operation::AllGather => {
                (0..ranks).map(|source| (Some(source), whole.clone())).collect()
            }
            Operation::Mc2 | Operation::AllToAll => (0..ranks * self.repeats)
                .map(|block| (Some(block % ranks), own_block(block / ranks)))
                .collect(),
            Operation::ReduceScatter => vec![(None, own_block(0))],
            Operation::AllReduce | Operation::Reduce | Operation::Barrier => vec![(None, whole)],
        }
    }

    /// `false` if there is nothing to compare with: a user's floats round differently in each order.
    pub fn verify(
        &self,
        inputs: &[Vec<u8>],
        results: &[&[u8]],
        generated: bool,
    ) -> Result<bool, Failure> {
        if self.reduces_floats() && !generated {
            return Ok(false);
        }
        let reduced = if self.operation.reduces() {
            with_element!(self.data_type, T => self.reduce::<T>(inputs))
        } else {
            Vec::new()
        };
        for rank in (0..self.ranks).filter(|&rank| self.has_result(rank)) {
            let bytes_of = |(source, range): Piece| {
                &source.map_or(&reduced, |source| &inputs[source as usize])[range]
            };
            let pieces = Vec::from_iter(self.pieces(rank).into_iter().map(bytes_of));
            let mut rest = results[rank as usize];
            if !pieces.iter().all(|piece| rest.split_off(..piece.len()) == Some(piece))
                || !rest.is_empty()
            {
                return Err(Failure::failed(
                    "wrong-result",
                    &[rank],
                    format!("the result of rank {rank} differs from a plain computation"),
                ));
            }
        }
        Ok(true)
    }
}
