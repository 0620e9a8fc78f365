//! Records an operator's tasks, and replays them on other buffers.

use core::cell::Cell;
use core::ops::Range;

use aicpu_shared::sqe::kind;

use super::doorbell;
use super::record::{Record, Site};
use crate::queue::writer::Queue;
use crate::raw::arena::Arena;
use crate::{Fault, Result, TaskInfo};

/// The tasks of one run of an operator.
pub struct Recording {
    /// Where they are in the [`Records`].
    pub records: Range<usize>,
    /// Whether some address is in one of the launch's other buffers.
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
        let keep = |record: Option<Record>| match record
            .filter(|record| record_dispatch() && self.arena.push(record))
        {
            Some(kept) => uses_arguments.update(|earlier| earlier || kept.uses_arguments()),
            None => is_whole.set(false),
        };
        let record = |task: &TaskInfo| {
            match task.sqe.kind() {
                kind::CONDITION => {
                    return Err(Fault::NotCacheable { sqe_type: kind::CONDITION.into() });
                }
                kind::UB => doorbell::record(site, task, &keep).unwrap_or_else(|| keep(None)),
                _ => keep(site.record(task)),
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
            if recording.uses_arguments && !has_arguments(site, records) {
                return Ok(false);
            }
            replay(site, records).map(|()| true)
        })
    }
}

/// Whether this launch's buffers hold all that `records` need of them.
#[inline(never)]
fn has_arguments(site: &Site, records: &[Record]) -> bool {
    records.iter().all(|it| site.has_arguments_of(it)) && doorbell::has_arguments(site, records)
}

#[inline(never)]
fn replay(site: &Site, records: &[Record]) -> Result {
    let (&Site { batch, threads, .. }, origins) = (site, site.origins());
    let mut records = records.iter();
    while let Some(record) = records.next() {
        let Some(thread) = threads.at(record.slot.into()) else {
            records = replay_other(site, record, records.as_slice())?.iter();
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

/// Replays a record that is not a thread's entry, and returns those that are left of the `rest`.
#[cold]
#[inline(never)]
fn replay_other<'r>(site: &Site, record: &Record, rest: &'r [Record]) -> Result<&'r [Record]> {
    match record.slot {
        doorbell::SLOT => doorbell::replay(site, record, rest),
        slot if slot == Record::DISPATCH.slot => site.batch.publish_all().map(|()| rest),
        slot => Err(Fault::NoSuchThread { handle: slot.into() }),
    }
}
