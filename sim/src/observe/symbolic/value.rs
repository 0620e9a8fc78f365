//! An expression over the symbolic inputs.

use std::ops::Deref;
use std::sync::Arc;

use aicpu_shared::ReduceOp;
use smallvec::SmallVec;

use crate::hw::Reduction;

/// The bytes of one input from `offset` on, which a reduction includes `times` times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub input: u32,
    pub offset: u64,
    pub times: u64,
}

/// The same term of each of several consecutive inputs. A reduction over a thousand ranks is
/// usually one run, so its cost does not grow with their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    offset: u64,
    pub first: u32,
    last: u32,
    times: u64,
}

impl From<Term> for Run {
    fn from(Term { input, offset, times }: Term) -> Self {
        Self { offset, first: input, last: input, times }
    }
}

/// A list of runs that is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Runs {
    One(Run),
    Other(Arc<[Run]>),
}

impl Deref for Runs {
    type Target = [Run];

    fn deref(&self) -> &[Run] {
        match self {
            Self::One(run) => std::slice::from_ref(run),
            Self::Other(runs) => runs,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A reduction of terms, as runs that are sorted, disjoint and as long as possible. A single
    /// term that occurs once is a plain copy, and has no reduction.
    Terms(Option<Reduction>, Runs),
    /// Something that no formula can describe, with a description of it.
    Other(&'static str),
}

impl Value {
    /// Builds a value in canonical form, so that equal expressions compare equal.
    pub fn new(operator: Option<Reduction>, terms: impl Iterator<Item = Term>) -> Self {
        Self::of_runs(operator, terms.map(Run::from).collect())
    }

    fn of_runs(operator: Option<Reduction>, mut runs: SmallVec<[Run; 2]>) -> Self {
        runs.sort();
        if runs.windows(2).any(|it| it[0].offset == it[1].offset && it[1].first <= it[0].last) {
            runs = add_repeats(&runs, operator).into();
        }
        runs.dedup_by(|next, kept| {
            let continues = (next.offset, next.times) == (kept.offset, kept.times)
                && next.first - 1 == kept.last;
            if continues {
                kept.last = next.last;
            }
            continues
        });
        let is_copy = matches!(runs[..], [Run { first, last, times: 1, .. }] if first == last);
        let runs = if let [run] = runs[..] { Runs::One(run) } else { Runs::Other(runs[..].into()) };
        Self::Terms(operator.filter(|_| !is_copy), runs)
    }

    fn runs_from(runs: &[Run], bytes: u64) -> impl Iterator<Item = Run> {
        runs.iter().map(move |run| Run { offset: run.offset.wrapping_add(bytes), ..*run })
    }

    /// Returns the value that starts `bytes` further on.
    pub fn shifted(&self, bytes: u64) -> Self {
        match self {
            Self::Terms(operator, runs) => {
                Self::of_runs(*operator, Self::runs_from(runs, bytes).collect())
            }
            other => other.clone(),
        }
    }

    /// Splits the value into one whose lowest offset is 0, and the shift that gives this one back.
    /// The pieces of one result then have equal values, and merge into one segment.
    pub fn rebased(self) -> (Self, u64) {
        let Self::Terms(_, runs) = &self else { return (self, 0) };
        let base = runs.first().map_or(0, |run| run.offset);
        (self.shifted(base.wrapping_neg()), base)
    }

    /// Whether every term is at an element boundary at the offset `at`.
    pub fn is_aligned(&self, at: u64, size: u64) -> bool {
        let Self::Terms(_, runs) = self else { return true };
        Self::runs_from(runs, at).all(|run| run.offset % size == 0)
    }

    /// Reduces two operands, each given as a value and an offset into it. `None` is concrete
    /// memory.
    pub fn reduce(operator: Reduction, operands: [Option<(&Self, u64)>; 2]) -> Self {
        match operands {
            [Some((Self::Other(what), _)), _] | [_, Some((Self::Other(what), _))] => {
                Self::Other(what)
            }
            [Some((Self::Terms(first, a), at_a)), Some((Self::Terms(second, b), at_b))] => {
                if [first, second].into_iter().flatten().any(|earlier| *earlier != operator) {
                    return Self::Other("a mix of reductions with different types or operators");
                }
                let runs = Self::runs_from(a, at_a).chain(Self::runs_from(b, at_b));
                Self::of_runs(Some(operator), runs.collect())
            }
            _ => Self::Other("a reduction with memory that is made of no input"),
        }
    }

    /// Describes the value in words, for elements of `size` bytes, or of unknown size if that is 0.
    /// `name` names a range of inputs.
    pub fn describe(&self, size: u64, name: impl Fn(u32, u32) -> String) -> String {
        let (operator, terms) = match self {
            Self::Terms(operator, runs) => (operator, sorted_terms(runs)),
            Self::Other(what) => return (*what).into(),
        };
        let in_a_row = |a: &Term, b: &Term| {
            (a.input.wrapping_add(1), a.offset, a.times) == (b.input, b.offset, b.times)
        };
        let part = |run: &[Term]| {
            let Term { input, offset, times } = run[0];
            let inputs = name(input, run[run.len() - 1].input);
            let from = match offset.checked_rem(size) {
                Some(0) => format!("element {}", offset / size),
                _ => format!("byte {offset}"),
            };
            let times = if times == 1 { String::new() } else { format!(" {times} times") };
            format!("{inputs} from {from}{times}")
        };
        let parts = Vec::from_iter(terms.chunk_by(in_a_row).map(part)).join(" and ");
        operator.map_or(parts.clone(), |(data_type, op)| format!("the {data_type} {op} of {parts}"))
    }
}

/// Returns the terms of `runs`, sorted by input and offset.
fn sorted_terms(runs: &[Run]) -> Vec<Term> {
    let terms = runs.iter().flat_map(|&Run { offset, first, last, times }| {
        (first..=last).map(move |input| Term { input, offset, times })
    });
    let mut terms = Vec::from_iter(terms);
    terms.sort_unstable();
    terms
}

/// Turns runs that overlap into sorted runs of one term each.
fn add_repeats(runs: &[Run], operator: Option<Reduction>) -> Vec<Run> {
    let repeats_count = !matches!(operator, Some((_, ReduceOp::Max | ReduceOp::Min)));
    let mut terms = sorted_terms(runs);
    terms.dedup_by(|next, kept| {
        let same = (next.input, next.offset) == (kept.input, kept.offset);
        if same && repeats_count {
            kept.times = kept.times.saturating_add(next.times);
        }
        same
    });
    let mut runs = Vec::from_iter(terms.into_iter().map(Run::from));
    runs.sort();
    runs
}

/// Names a range of numbered things, as in `input 3` or `inputs 0 to 7`.
pub fn numbered(noun: &str, first: u32, last: u32) -> String {
    if first == last { format!("{noun} {first}") } else { format!("{noun}s {first} to {last}") }
}

#[cfg(test)]
mod tests {
    use aicpu_shared::DataType;

    use super::*;

    const SUM: Reduction = (DataType::F32, ReduceOp::Sum);

    fn sum(terms: &[(u32, u64)]) -> Value {
        Value::new(Some(SUM), terms.iter().map(|&(input, offset)| Term { input, offset, times: 1 }))
    }

    #[test]
    fn a_sum_has_one_form_however_it_was_grouped() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let terms = Vec::from_iter((0..12).map(|_| (random.u32(..10), 4 * random.u64(..2))));
            let mut parts = Vec::from_iter(terms.chunks(1).map(|term| sum(term).rebased()));
            while parts.len() > 1 {
                let [a, b] = [(); 2].map(|()| parts.swap_remove(random.usize(..parts.len())));
                parts.push(Value::reduce(SUM, [Some((&a.0, a.1)), Some((&b.0, b.1))]).rebased());
            }
            assert_eq!(parts[0].0.shifted(parts[0].1), sum(&terms));
        }
    }

    #[test]
    fn a_description_lists_repeated_and_misplaced_terms_by_input() {
        let value = sum(&[(3, 0), (0, 0), (1, 0), (2, 8), (3, 0), (4, 0)]);
        assert_eq!(
            value.describe(4, |first, last| numbered("input", first, last)),
            "the f32 sum of inputs 0 to 1 from element 0 and input 2 from element 2 and input 3 \
             from element 0 2 times and input 4 from element 0"
        );
    }
}
