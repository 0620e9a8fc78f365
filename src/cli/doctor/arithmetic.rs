//! Probes the copy engine's reductions, including the corner cases on which implementations differ.

use aicpu::ReduceOp::{Max, Min, Sum};
use aicpu::{Communicator, Element, ReduceOp, Stream, bf16, f16};
use aicpu_shared::operator::Probe;
use anyhow::{Result, ensure};

use super::journal::Journal;

/// A wrong result for ordinary values fails the probe. The corner cases are only recorded.
pub fn probe(comm: &Communicator, stream: &Stream, journal: &Journal) -> Result<()> {
    let engine = Engine { comm, stream, journal };
    engine.integers(i8::MIN, i8::MAX)?;
    engine.integers(i16::MIN, i16::MAX)?;
    engine.integers(i32::MIN, i32::MAX)?;
    engine.floats(f16::from_f32, [f16::EPSILON, f16::MAX, f16::from_bits(1)])?;
    engine.floats(bf16::from_f32, [bf16::EPSILON, bf16::MAX, bf16::from_bits(1)])?;
    engine.floats(|value| value, [f32::EPSILON, f32::MAX, f32::from_bits(1)])
}

struct Engine<'a> {
    comm: &'a Communicator,
    stream: &'a Stream,
    journal: &'a Journal,
}

impl Engine<'_> {
    fn reduce<T: Element>(&self, op: ReduceOp, destination: T, source: T) -> Result<T> {
        let device = self.comm.device();
        let (to, from) = (device.upload(&[destination; 64])?, device.upload(&[source; 64])?);
        let (data_type, op_code) = (T::DATA_TYPE as u8, op as u8);
        let args =
            Probe { experiment: Probe::REDUCE, data_type, op: op_code, reserved: 0, peer: 1 };
        self.comm.probe(args, &[&to.cast()?, &from.cast()?], self.stream)?;
        self.stream.synchronize()?;
        let results = to.to_vec()?;
        let alike = results.iter().all(|result| result.as_bytes() == results[0].as_bytes());
        ensure!(alike, "the {} {op} of equal elements gave unequal results", T::DATA_TYPE);
        Ok(results[0])
    }

    fn plain<T: Element>(&self, from: impl Fn(i8) -> T) -> Result<()> {
        for (op, a, b, expected) in [(Sum, 5, -7, -2), (Max, -7, 5, 5), (Min, 5, -7, -7)] {
            let right = self.reduce(op, from(a), from(b))?.as_bytes() == from(expected).as_bytes();
            ensure!(right, "the {} {op} of {a} and {b} is not {expected}", T::DATA_TYPE);
        }
        Ok(())
    }

    fn note<T: Element>(&self, topic: &str, text: impl serde::Serialize) -> Result<()> {
        self.journal.note(&format!("{}_{topic}", T::DATA_TYPE), text)
    }

    fn integers<T: Element + From<i8> + Into<i64>>(&self, min: T, max: T) -> Result<()> {
        self.plain(T::from)?;
        let over: i64 = self.reduce(Sum, max, 1.into())?.into();
        let under: i64 = self.reduce(Sum, min, (-1).into())?.into();
        let behaviour = match (over, under) {
            ends if ends == (min.into(), max.into()) => "wraps".into(),
            ends if ends == (max.into(), min.into()) => "saturates".into(),
            _ => format!("MAX + 1 = {over}, MIN - 1 = {under}"),
        };
        self.note::<T>("overflow", behaviour)
    }

    fn floats<T: Element + Into<f32>>(
        &self,
        from: impl Fn(f32) -> T,
        [epsilon, max, tiniest]: [T; 3],
    ) -> Result<()> {
        self.plain(|value| from(value.into()))?;
        let reduce = |op, a: f32, b: f32| self.reduce(op, from(a), from(b)).map(Into::<f32>::into);
        let [step, max, tiniest]: [f32; 3] = [epsilon, max, tiniest].map(Into::into);

        // Two ties, one next to an even value and one next to an odd one, and a value past a tie.
        let sums = [(1.0, 0.5), (1.0 + step, 0.5), (-1.0, -0.75)]
            .map(|(base, steps)| Ok((reduce(Sum, base, steps * step)?.abs() - 1.0) / step));
        let rounding = match sums.into_iter().collect::<Result<Vec<_>>>()?[..] {
            [0.0, 2.0, 1.0] => "to nearest, ties to even".into(),
            [1.0, 2.0, 1.0] => "to nearest, ties away from zero".into(),
            [0.0, 1.0, 0.0] => "toward zero".into(),
            ref other => format!("0.5, 1.5 and -0.75 steps beyond one became {other:?} steps"),
        };
        self.note::<T>("rounding", rounding)?;

        let describe = |ops: &[ReduceOp], a: f32, b: f32| {
            let cases = ops.iter().flat_map(|&op| [(op, a, b), (op, b, a)]);
            let cases =
                cases.map(|(op, a, b)| Ok(format!("{op}({a}, {b}) = {}", reduce(op, a, b)?)));
            cases.collect::<Result<Vec<_>>>().map(|cases| cases.join(", "))
        };
        self.note::<T>("nan", describe(&[Sum, Max, Min], f32::NAN, 1.0)?)?;
        self.note::<T>("zeros", describe(&[Max, Min], 0.0, -0.0)?)?;
        self.note::<T>("overflow", format!("MAX + MAX = {:e}", reduce(Sum, max, max)?))?;
        let twice = reduce(Sum, tiniest, tiniest)?;
        self.note::<T>("subnormals", format!("{tiniest:e} + {tiniest:e} = {twice:e}"))
    }
}
