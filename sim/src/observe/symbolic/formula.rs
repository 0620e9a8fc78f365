//! Compares an output with the formula that it should equal.

use std::fmt;
use std::ops::Range;

use aicpu_shared::{Element, ReduceOp};

use super::tracker::Tracker;
use super::value::{Term, Value, numbered};

/// The expected contents of an output, in terms of the
/// [symbolic inputs](crate::VirtualNpu::symbolic_input).
///
/// ```
/// # use aicpu::{sim::*, *};
/// let npu = VirtualNpu::new(Config::cluster(Soc::A5, &"2x2".parse()?))?;
/// let ranks = Communicator::create(&npu.runtime(), 4, &standard_kernel(), &Options::default())?;
/// run_ranks(ranks, |comm| {
///     let (data, stream) = (comm.device().alloc::<f32>(1 << 28)?, comm.device().stream()?);
///     npu.symbolic_input(comm.rank(), &data);
///     comm.broadcast(&data, 3, &stream)?;
///     stream.synchronize()?;
///     assert_eq!(npu.prove(&data, &Formula::copy(3, 0)), Ok(()));
///     Ok::<(), Error>(())
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Formula {
    op: Option<ReduceOp>,
    /// Each is an input's number and the index of its first element.
    operands: Vec<(u32, usize)>,
}

impl Formula {
    /// Expects a copy of an input's elements, starting at the index `first`.
    pub fn copy(input: u32, first: usize) -> Self {
        Self { op: None, operands: vec![(input, first)] }
    }

    /// Expects the reduction of `operands`, in any order. Each is an input's number and the index
    /// of its first element.
    pub fn reduce(op: ReduceOp, operands: impl IntoIterator<Item = (u32, usize)>) -> Self {
        Self { op: Some(op), operands: operands.into_iter().collect() }
    }

    /// Compares the formula with the `len` bytes at `start`, which hold elements of type `T`.
    pub(crate) fn prove<T: Element>(
        &self,
        tracker: &Tracker,
        start: u64,
        len: u64,
    ) -> Result<(), WrongRange> {
        let size = size_of::<T>() as u64;
        let terms = self.operands.iter().map(|&(input, first)| Term {
            input,
            offset: (first as u64).wrapping_mul(size),
            times: 1,
        });
        let expected = Value::new(self.op.map(|op| (T::DATA_TYPE, op)), terms);
        compare(tracker, start..start + len, &expected, size, |first, last| {
            numbered("input", first, last)
        })
    }
}

/// Compares a range, which holds elements of `size` bytes, with a value. `name` names a range of
/// inputs.
pub fn compare(
    tracker: &Tracker,
    range: Range<u64>,
    expected: &Value,
    size: u64,
    name: impl Fn(u32, u32) -> String,
) -> Result<(), WrongRange> {
    let is_wrong = |(bytes, found): &(Range<u64>, Option<Value>)| {
        tracker.was_read || *found != Some(expected.shifted(bytes.start))
    };
    let Some((bytes, found)) = tracker.runs(range).into_iter().find(is_wrong) else {
        return Ok(());
    };
    let found = match found {
        _ if tracker.was_read => {
            "unknown: a kernel has read symbolic memory, and may have acted on junk".into()
        }
        Some(found) => found.describe(size, &name),
        None => "made of no input".into(),
    };
    let elements = (bytes.start / size) as usize..bytes.end.div_ceil(size) as usize;
    let expected = expected.shifted(bytes.start).describe(size, &name);
    Err(WrongRange { elements, expected, found })
}

/// The first range of elements that does not match a [`Formula`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WrongRange {
    /// Their indices, counted from the start of the buffer that was passed.
    pub elements: Range<usize>,
    /// What they should be, in words.
    pub expected: String,
    /// What they are, in words.
    pub found: String,
}

impl fmt::Display for WrongRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elements, expected, found } = self;
        write!(f, "elements {elements:?} should be {expected}, but are {found}")
    }
}

impl std::error::Error for WrongRange {}
