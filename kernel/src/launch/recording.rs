//! Records an operator's tasks, and replays them on other buffers.
//!
//! A recording outlives the launch that made it, but that launch's buffers may not. So each
//! recorded address says what it points into, and is replayed only if that is still there.

use core::cell::Cell;
use core::ops::Range;

use aicpu_shared::sqe::{Sqe, kind};

use crate::queue::batch::Batch;
use crate::queue::writer::Queue;
use crate::raw::arena::Arena;
use crate::raw::block::Block;
use crate::raw::platform::Line;
use crate::raw::thread_table::ThreadTable;
use crate::{Fault, Generation, Local, Result, TaskInfo};

/// One task of a recording.
#[derive(Clone, Copy)]
pub struct Record {
    sqe: Sqe,
    line: Line,
    /// The slot of its thread.
    slot: u16,
    /// For a copy, what its source and its destination point into.
    targets: [Target; 2],
}
const _: () = assert!(size_of::<Record>() == 80, "the docs state this size");

impl Record {
    /// Stands for a call of `Launch::dispatch_all`. No thread has its slot.
    const DISPATCH: Self =
        Self { sqe: Sqe([0; 8]), line: None, slot: u16::MAX, targets: [Target::COMMUNICATOR; 2] };
}

/// What a recorded address points into.
#[derive(Clone, Copy)]
struct Target {
    origin: Origin,
    /// The index of one of the launch's other buffers, which may be a peer's. A replay needs that to
    /// be in the same place.
    argument: Option<u8>,
}

impl Target {
    /// Memory that lasts as long as the communicator, such as a staging buffer.
    const COMMUNICATOR: Self = Self { origin: Origin::Zero, argument: None };
}

/// What a recorded address counts from.
#[derive(Clone, Copy)]
enum Origin {
    Zero,
    FirstMovable,
    SecondMovable,
}

/// The launch that records or replays, and its two movable buffers.
pub struct Site<'l, 'a> {
    pub batch: &'l Batch<'a>,
    pub threads: &'a ThreadTable,
    pub block: &'l Block<'a>,
    pub generation: Generation,
    pub movable: [Local<'l>; 2],
}

impl Site<'_, '_> {
    /// The address of each [`Origin`].
    #[inline(always)]
    fn origins(&self) -> [u64; 3] {
        [0, self.movable[0].address(), self.movable[1].address()]
    }

    /// Returns `None` for a task that could not be replayed safely.
    fn record(&self, task: &TaskInfo) -> Option<Record> {
        let line = self.threads.get(task.thread).ok()?.lines.of(&task.sqe);
        let (mut sqe, mut targets) = (task.sqe.with_id(0), [Target::COMMUNICATOR; 2]);
        let len = sqe.sdma_len(self.generation);
        for (address, target) in sqe.sdma_addresses_mut().into_iter().flatten().zip(&mut targets) {
            *target = self.target(*address, len)?;
            *address -= self.origins()[target.origin as usize];
        }
        Some(Record { sqe, line, slot: task.thread.slot() as u16, targets })
    }

    /// Returns `None` for a range that is only partly inside the movable buffers.
    #[inline(never)]
    fn target(&self, address: u64, len: u64) -> Option<Target> {
        for (buffer, origin) in
            self.movable.into_iter().zip([Origin::FirstMovable, Origin::SecondMovable])
        {
            if buffer.range().holds(address, len) {
                return Some(Target { origin, argument: None });
            }
        }
        if self.movable_overlaps(address, len) {
            return None;
        }
        // Every slice that a kernel can have comes from its launch or from the communicator.
        let mut buffers = (0..).map_while(|index| self.block.range(index));
        let index = buffers.position(|buffer| buffer.holds(address, len));
        Some(Target { origin: Origin::Zero, argument: index.map(u8::try_from).transpose().ok()? })
    }

    pub fn movable_overlaps(&self, address: u64, len: u64) -> bool {
        self.movable.iter().any(|&buffer| overlaps(buffer, address, len))
    }

    /// Whether this launch's buffers hold all that `record` needs of them.
    fn has_arguments_of(&self, &Record { mut sqe, targets, .. }: &Record) -> bool {
        let len = sqe.sdma_len(self.generation);
        sqe.sdma_addresses_mut().into_iter().flatten().zip(targets).all(|(&mut address, target)| {
            target.argument.is_none_or(|index| {
                self.block.range(index.into()).is_some_and(|buffer| buffer.holds(address, len))
            })
        })
    }

    #[inline(never)]
    fn replay(&self, records: &[Record]) -> Result {
        let (&Self { batch, threads, .. }, origins) = (self, self.origins());
        for record in records {
            let Some(thread) = threads.at(record.slot.into()) else {
                if record.slot != Record::DISPATCH.slot {
                    return Err(Fault::NoSuchThread { handle: record.slot.into() });
                }
                batch.publish_all()?;
                continue;
            };
            // Other kinds of task move by zero, which is quicker than asking for the kind.
            let [from, to] = &record.targets;
            let (from, to) = (origins[from.origin as usize], origins[to.origin as usize]);
            let line = record.line.filter(|_| cfg!(feature = "traced"));
            Queue { batch, thread }.push_from::<6>(line, |_| record.sqe.moved_by(from, to))?;
        }
        Ok(())
    }
}

pub fn overlaps(buffer: Local, address: u64, len: u64) -> bool {
    buffer.address().max(address) < (buffer.address() + buffer.len()).min(address + len)
}

/// The tasks of one run of an operator.
pub struct Recording {
    /// Where they are in the [`Records`].
    pub records: Range<usize>,
    /// Whether some address has a [`Target::argument`].
    uses_arguments: bool,
}

/// The records of all recordings, one after the other.
pub struct Records {
    pub arena: Arena<Record>,
    /// Whether the operator has dispatched since its last task.
    pub has_dispatched: Cell<bool>,
}

impl Records {
    /// Runs `operator`, and puts its tasks in place of the records from `start` on. There is no
    /// recording if they do not fit, or if one could not be replayed safely.
    #[inline(never)]
    pub fn record(
        &self,
        site: &Site,
        start: usize,
        operator: &mut dyn FnMut() -> Result,
    ) -> Result<Option<Recording>> {
        self.arena.truncate(start);
        self.has_dispatched.set(false);
        let (is_whole, uses_arguments) = (Cell::new(true), Cell::new(false));
        let record_dispatch = || !self.has_dispatched.take() || self.arena.push(&Record::DISPATCH);
        let record = |task: &TaskInfo| {
            if task.sqe.kind() == kind::CONDITION {
                return Err(Fault::NotCacheable { sqe_type: kind::CONDITION.into() });
            }
            match site.record(task).filter(|record| record_dispatch() && self.arena.push(record)) {
                Some(Record { targets: [from, to], .. }) => {
                    uses_arguments
                        .update(|earlier| earlier || from.argument.or(to.argument).is_some());
                }
                None => is_whole.set(false),
            }
            Ok(())
        };
        site.batch.with_task_callback(record, operator)?;
        Ok((is_whole.get() && record_dispatch()).then(|| Recording {
            records: start..self.arena.len(),
            uses_arguments: uses_arguments.get(),
        }))
    }

    /// Queues the tasks of `recording`, or returns `false` if a buffer that they use has gone. The
    /// movable buffers must be as long as they were.
    #[inline(always)]
    pub fn replay(&self, site: &Site, recording: &Recording) -> Result<bool> {
        self.arena.with_items(recording.records.clone(), |records| {
            if recording.uses_arguments && !records.iter().all(|it| site.has_arguments_of(it)) {
                return Ok(false);
            }
            site.replay(records).map(|()| true)
        })
    }
}
