//! An expression over the symbolic inputs.

use aicpu_shared::ReduceOp;

use crate::hw::Reduction;

/// The bytes of one input from `offset` on, which a reduction includes `times` times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub input: u32,
    pub offset: u64,
    pub times: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A reduction of terms, sorted by input and offset. A single term that occurs once is a plain
    /// copy, and has no reduction.
    Terms(Option<Reduction>, Vec<Term>),
    /// Something that no formula can describe, with a description of it.
    Other(&'static str),
}

impl Value {
    /// Builds a value in canonical form, so that equal expressions compare equal.
    pub fn new(operator: Option<Reduction>, terms: impl Iterator<Item = Term>) -> Self {
        let repeats_count = !matches!(operator, Some((_, ReduceOp::Max | ReduceOp::Min)));
        let mut terms = Vec::from_iter(terms);
        terms.sort_unstable();
        terms.dedup_by(|next, kept| {
            let same = (next.input, next.offset) == (kept.input, kept.offset);
            if same && repeats_count {
                kept.times = kept.times.saturating_add(next.times);
            }
            same
        });
        Self::Terms(operator.filter(|_| !matches!(terms[..], [Term { times: 1, .. }])), terms)
    }

    fn terms_from(terms: &[Term], bytes: u64) -> impl Iterator<Item = Term> {
        terms.iter().map(move |term| Term { offset: term.offset.wrapping_add(bytes), ..*term })
    }

    /// Returns the value that starts `bytes` further on.
    pub fn shifted(&self, bytes: u64) -> Self {
        match self {
            Self::Terms(operator, terms) => Self::new(*operator, Self::terms_from(terms, bytes)),
            other => other.clone(),
        }
    }

    /// Whether every term is at an element boundary at the offset `at`.
    pub fn is_aligned(&self, at: u64, size: u64) -> bool {
        let Self::Terms(_, terms) = self else { return true };
        Self::terms_from(terms, at).all(|term| term.offset % size == 0)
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
                let terms = Self::terms_from(a, at_a).chain(Self::terms_from(b, at_b));
                Self::new(Some(operator), terms)
            }
            _ => Self::Other("a reduction with memory that is made of no input"),
        }
    }

    /// Describes the value in words, for elements of `size` bytes, or of unknown size if that is 0.
    /// `name` names a range of inputs.
    pub fn describe(&self, size: u64, name: impl Fn(u32, u32) -> String) -> String {
        let (operator, terms) = match self {
            Self::Terms(operator, terms) => (operator, terms),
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

/// Names a range of numbered things, as in `input 3` or `inputs 0 to 7`.
pub fn numbered(noun: &str, first: u32, last: u32) -> String {
    if first == last { format!("{noun} {first}") } else { format!("{noun}s {first} to {last}") }
}
