//! One recorded task, and what its addresses point into.
//!
//! A recording outlives the launch that made it, but that launch's buffers may not. So each
//! recorded address says what it points into, and is replayed only if that is still there.

use aicpu_shared::sqe::Sqe;

use crate::queue::batch::Batch;
use crate::raw::platform::Line;
use crate::raw::thread_table::ThreadTable;
use crate::transport::channel::PeerChannels;
use crate::{Generation, Local, TaskInfo};

/// One task of a recording, or one block of a WQE.
#[derive(Clone, Copy)]
pub struct Record {
    pub sqe: Sqe,
    pub line: Line,
    /// The slot of its thread.
    pub slot: u16,
    /// For a copy, what its source and its destination point into.
    pub targets: [Target; 2],
}
const _: () = assert!(size_of::<Record>() == 80, "the docs state this size");

impl Record {
    /// Stands for a call of `Launch::dispatch_all`. No thread has its slot.
    pub const DISPATCH: Self =
        Self { sqe: Sqe([0; 8]), line: None, slot: u16::MAX, targets: [Target::COMMUNICATOR; 2] };

    pub fn uses_arguments(&self) -> bool {
        self.targets.iter().any(|target| target.argument.is_some())
    }
}

/// What a recorded address points into.
#[derive(Clone, Copy)]
pub struct Target {
    pub origin: Origin,
    /// The index of one of the launch's other buffers, which may be a peer's. A replay needs that to
    /// be in the same place.
    pub argument: Option<u8>,
}

impl Target {
    /// Memory that lasts as long as the communicator, such as a staging buffer.
    pub const COMMUNICATOR: Self = Self { origin: Origin::Zero, argument: None };
}

/// What a recorded address counts from.
#[derive(Clone, Copy)]
pub enum Origin {
    Zero,
    FirstMovable,
    SecondMovable,
}

/// The launch that records or replays, and its two movable buffers.
pub struct Site<'l, 'a> {
    pub batch: &'l Batch<'a>,
    pub threads: &'a ThreadTable,
    pub channels: &'a [PeerChannels],
    pub generation: Generation,
    pub movable: [Local<'l>; 2],
}

impl Site<'_, '_> {
    /// The address of each [`Origin`].
    #[inline(always)]
    pub fn origins(&self) -> [u64; 3] {
        [0, self.movable[0].address(), self.movable[1].address()]
    }

    /// Returns `None` for a task that could not be replayed safely.
    pub fn record(&self, task: &TaskInfo) -> Option<Record> {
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
    pub fn target(&self, address: u64, len: u64) -> Option<Target> {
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
        let mut buffers = (0..).map_while(|index| self.batch.block.range(index));
        let index = buffers.position(|buffer| buffer.holds(address, len));
        Some(Target { origin: Origin::Zero, argument: index.map(u8::try_from).transpose().ok()? })
    }

    pub fn movable_overlaps(&self, address: u64, len: u64) -> bool {
        self.movable.iter().any(|&buffer| overlaps(buffer, address, len))
    }

    /// Whether this launch's buffers hold all that `record` needs of them.
    pub fn has_arguments_of(&self, &Record { mut sqe, targets, .. }: &Record) -> bool {
        let len = sqe.sdma_len(self.generation);
        let mut addresses = sqe.sdma_addresses_mut().into_iter().flatten().zip(targets);
        addresses.all(|(&mut address, target)| self.has_argument(target, address, len))
    }

    /// Whether the buffer that `target` names, if any, holds a range.
    pub fn has_argument(&self, target: Target, address: u64, len: u64) -> bool {
        let buffer = |index: u8| self.batch.block.range(index.into());
        target.argument.is_none_or(|index| buffer(index).is_some_and(|it| it.holds(address, len)))
    }
}

pub fn overlaps(buffer: Local, address: u64, len: u64) -> bool {
    buffer.address().max(address) < (buffer.address() + buffer.len()).min(address + len)
}
