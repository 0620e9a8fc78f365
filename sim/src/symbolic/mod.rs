//! Running a schedule without its bytes: each range remembers which inputs' ranges it was made of.
//!
//! Memory that no symbolic input has reached, such as a kernel's own state, keeps real bytes.

mod tracker;

use std::fmt;
use std::ops::Range;

use aicpu_runtime::calls::DeviceSlice;
use aicpu_shared::{Element, ReduceOp};
pub(crate) use tracker::Tracker;
use tracker::{Term, Value};

use crate::VirtualNpu;

/// What some elements should be, in terms of the [symbolic inputs](VirtualNpu::symbolic_input).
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
    /// Each an input's number, and its first element.
    operands: Vec<(u32, usize)>,
}

impl Formula {
    /// The elements of an input, from `first` on.
    pub fn copy(input: u32, first: usize) -> Self {
        Self { op: None, operands: vec![(input, first)] }
    }

    /// The reduction, in any order, of `operands`: each an input's number and its first element.
    pub fn reduce(op: ReduceOp, operands: impl IntoIterator<Item = (u32, usize)>) -> Self {
        Self { op: Some(op), operands: operands.into_iter().collect() }
    }
}

/// The first elements that are not what a [`Formula`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WrongRange {
    /// Counted from the start of the buffer that was passed.
    pub elements: Range<usize>,
    /// What they should be, in words.
    pub expected: String,
    /// What they are.
    pub found: String,
}

impl fmt::Display for WrongRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "elements {:?} should be {}, but are {}",
            self.elements, self.expected, self.found
        )
    }
}

impl std::error::Error for WrongRange {}

impl VirtualNpu {
    /// Makes `buffer` input `number`, in place of writing data to it. Whatever tasks make of it is
    /// tracked and not computed, so it takes no memory, and the host cannot read it.
    pub fn symbolic_input<T: Element>(&self, number: u32, buffer: &impl DeviceSlice<T>) {
        let (address, len) = buffer.extent();
        let machine = &mut self.0.machine();
        if let Some(found) = machine.memory.find(address, len) {
            let (device, start) = (found.device, found.address());
            let host = crate::checker::Actor::Host(device);
            machine.check(|checker| {
                checker.touch(host, start, address, len, crate::checker::Touch::Write)
            });
            machine.tracker.set(
                address..address + len,
                Value::input(number),
                address.wrapping_neg(),
            );
        }
    }

    /// Proves that `output` is what `formula` says, whatever the inputs hold. That is for the order
    /// in which this run's tasks ran; with [the checker](crate::Config::check) silent, for any.
    pub fn prove<T: Element>(
        &self,
        output: &impl DeviceSlice<T>,
        formula: &Formula,
    ) -> Result<(), WrongRange> {
        let ((start, len), size) = (output.extent(), size_of::<T>() as u64);
        let term = |&(input, first): &(u32, usize)| Term {
            input,
            offset: (first as u64).wrapping_mul(size),
            times: 1,
        };
        let expected =
            Value::new(formula.op.map(|op| (T::DATA_TYPE, op)), formula.operands.iter().map(term));

        let machine = self.0.machine();
        let pieces = machine.tracker.pieces(start, len);
        let mut wrong = pieces.into_iter().filter_map(|(range, found)| {
            let offset = range.start - start;
            let (expected, found) = (
                expected.moved(offset),
                found.map(|(value, shift)| value.moved(range.start.wrapping_add(shift))),
            );
            (found.as_ref() != Some(&expected) || machine.tracker.was_read).then_some((
                offset..range.end - start,
                expected,
                found,
            ))
        });
        let Some((mut bytes, expected, found)) = wrong.next() else { return Ok(()) };
        // Pieces that are wrong in the same way make one range.
        for (next, _, also) in wrong {
            if next.start != bytes.end
                || also != found.as_ref().map(|found| found.moved(next.start - bytes.start))
            {
                break;
            }
            bytes.end = next.end;
        }
        let found = match found {
            _ if machine.tracker.was_read => {
                "unknown: a kernel has read symbolic memory, and may have acted on junk".into()
            }
            Some(found) => found.describe(size),
            None => "made of no input".into(),
        };
        let elements = (bytes.start / size) as usize..bytes.end.div_ceil(size) as usize;
        Err(WrongRange { elements, expected: expected.describe(size), found })
    }
}
