//! What each symbolic range of memory is made of.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use aicpu_shared::{DataType, ReduceOp};

use crate::machine::Machine;

type Operator = (DataType, ReduceOp);

/// The bytes of an input from `offset` on, counted so many times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub input: u32,
    pub offset: u64,
    pub times: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// In order of input and offset. One term, once, has no operator.
    Terms(Option<Operator>, Vec<Term>),
    /// What no formula describes.
    Other(&'static str),
}

impl Value {
    pub fn input(input: u32) -> Arc<Self> {
        Self::Terms(None, vec![Term { input, offset: 0, times: 1 }]).into()
    }

    pub fn new(operator: Option<Operator>, terms: impl Iterator<Item = Term>) -> Self {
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

    /// The value so many bytes further on.
    pub fn moved(&self, bytes: u64) -> Self {
        match self {
            Self::Terms(operator, terms) => Self::new(*operator, Self::terms_from(terms, bytes)),
            other => other.clone(),
        }
    }

    /// Each operand with how far on it is taken.
    fn reduce(operator: Operator, operands: [Option<(&Self, u64)>; 2]) -> Self {
        match operands {
            [Some((Self::Other(what), _)), _] | [_, Some((Self::Other(what), _))] => {
                Self::Other(what)
            }
            [Some((Self::Terms(first, a), at_a)), Some((Self::Terms(second, b), at_b))] => {
                if [first, second].into_iter().flatten().any(|earlier| *earlier != operator) {
                    return Self::Other("a mix of reductions with different types or operators");
                }
                Self::new(
                    Some(operator),
                    Self::terms_from(a, at_a).chain(Self::terms_from(b, at_b)),
                )
            }
            _ => Self::Other("a reduction with memory that is made of no input"),
        }
    }

    /// For elements of `size` bytes.
    pub fn describe(&self, size: u64) -> String {
        let (operator, terms) = match self {
            Self::Terms(operator, terms) => (operator, terms),
            Self::Other(what) => return (*what).into(),
        };
        let in_a_row = |a: &Term, b: &Term| {
            (a.input.wrapping_add(1), a.offset, a.times) == (b.input, b.offset, b.times)
        };
        let part = |run: &[Term]| {
            let Term { input, offset, times } = run[0];
            let inputs = match run {
                [_] => format!("input {input}"),
                _ => format!("inputs {input} to {}", run[run.len() - 1].input),
            };
            let from = if offset % size == 0 {
                format!("element {}", offset / size)
            } else {
                format!("byte {offset}")
            };
            let times = if times == 1 { String::new() } else { format!(" {times} times") };
            format!("{inputs} from {from}{times}")
        };
        let parts = Vec::from_iter(terms.chunk_by(in_a_row).map(part)).join(" and ");
        operator.map_or(parts.clone(), |(data_type, op)| format!("the {data_type} {op} of {parts}"))
    }
}

/// A value, and what to add to an address to get how far on it is there.
type Placed = (Arc<Value>, u64);

#[derive(Default)]
pub struct Tracker {
    /// By their starts, with their ends.
    segments: BTreeMap<u64, (u64, Placed)>,
    /// Whether a kernel has loaded from symbolic memory.
    pub was_read: bool,
}

impl Tracker {
    pub fn touches(&self, address: u64, len: u64) -> bool {
        let last = self.segments.range(..address.saturating_add(len)).next_back();
        len > 0 && last.is_some_and(|(_, (end, _))| *end > address)
    }

    /// The whole range in order, with `None` where it is not symbolic.
    pub fn pieces(&self, address: u64, len: u64) -> Vec<(Range<u64>, Option<Placed>)> {
        let (mut pieces, mut next, limit) = (Vec::new(), address, address + len);
        let before = self.segments.range(..address).next_back();
        for (&start, (end, placed)) in before.into_iter().chain(self.segments.range(address..limit))
        {
            let range = start.max(next)..limit.min(*end);
            if !range.is_empty() {
                pieces.extend((next < range.start).then_some((next..range.start, None)));
                next = range.end;
                pieces.push((range, Some(placed.clone())));
            }
        }
        pieces.extend((next < limit).then_some((next..limit, None)));
        pieces
    }

    pub fn clear(&mut self, address: u64, len: u64) {
        if !self.touches(address, len) {
            return;
        }
        let range = address..address.saturating_add(len);
        for cut in [range.start, range.end] {
            if let Some((_, (end, placed))) =
                self.segments.range_mut(..cut).next_back().filter(|(_, (end, _))| *end > cut)
            {
                let upper = (std::mem::replace(end, cut), placed.clone());
                self.segments.insert(cut, upper);
            }
        }
        self.segments.extract_if(range, |_, _| true).for_each(drop);
    }

    pub fn set(&mut self, range: Range<u64>, value: Arc<Value>, shift: u64) {
        if range.is_empty() {
            return;
        }
        self.clear(range.start, range.end - range.start);
        // Joining the slices of one message again keeps the map small.
        match self.segments.range_mut(..range.start).next_back() {
            Some((_, (end, (known, at))))
                if (*end, *at) == (range.start, shift) && *known == value =>
            {
                *end = range.end
            }
            _ => _ = self.segments.insert(range.start, (range.end, (value, shift))),
        }
    }

    pub fn kernel_access(&mut self, address: u64, len: u64, reading: bool) {
        if reading {
            self.was_read |= self.touches(address, len);
        } else {
            self.clear(address, len);
        }
    }
}

impl Machine {
    /// Copies or reduces: symbolic parts by their formulas, and the rest by their bytes.
    pub fn transfer(&mut self, destination: u64, source: u64, len: u64, reduce: Option<Operator>) {
        if !self.tracker.touches(source, len) && !self.tracker.touches(destination, len) {
            return self.memory.transfer(destination, source, len, reduce);
        }
        let back = source.wrapping_sub(destination);
        for (from, arriving) in self.tracker.pieces(source, len) {
            let (start, len) = (from.start.wrapping_sub(back), from.end - from.start);
            let arriving = arriving.map(|(value, shift)| (value, shift.wrapping_add(back)));
            let Some(operator) = reduce else {
                match arriving {
                    Some((value, shift)) => self.tracker.set(start..start + len, value, shift),
                    None => {
                        self.tracker.clear(start, len);
                        self.memory.transfer(start, from.start, len, None);
                    }
                }
                continue;
            };
            for (range, present) in self.tracker.pieces(start, len) {
                let operands = [&present, &arriving].map(|placed| {
                    placed
                        .as_ref()
                        .map(|(value, shift)| (&**value, range.start.wrapping_add(*shift)))
                });
                let whole = |(value, at): (&Value, u64)| match value {
                    Value::Terms(_, terms) => terms
                        .iter()
                        .all(|term| term.offset.wrapping_add(at) % operator.0.size() == 0),
                    Value::Other(_) => true,
                };
                let aligned = (range.start | range.end) % operator.0.size() == 0
                    && operands.into_iter().flatten().all(whole);
                let value = if aligned {
                    Value::reduce(operator, operands)
                } else {
                    Value::Other("a reduction of parts of elements")
                };
                self.tracker.set(range.clone(), value.into(), range.start.wrapping_neg());
            }
        }
    }
}
