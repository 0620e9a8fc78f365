//! Validated tasks for a host stream, which keep the resources that they use alive.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use aicpu_shared::sqe::Opcode;

use super::{Buffer, Device, KeepAlive, Notify, Region, Stream, poll_interval};
use crate::runtime::StreamTask;
use crate::{DataType, Element, Error, ReduceOp, Result, ThreadId, Timeout, require};

/// A report on a task that the host has just queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskInfo {
    /// The thread that the task was queued on.
    pub thread: ThreadId,
    /// Whether that thread wraps a user's stream.
    pub master: bool,
    /// What the task does.
    pub kind: TaskKind,
    /// The device's clock before the task was queued.
    pub begin: Duration,
    /// The device's clock after the task was queued.
    pub end: Duration,
}

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum TaskKind {
    Record { notify_id: u32 },
    Wait { notify_id: u32, timeout: Timeout },
    Copy { destination: u64, source: u64, bytes: u64 },
    Reduce { destination: u64, source: u64, bytes: u64, data_type: DataType, op: ReduceOp },
}

/// A task that the host can queue on a stream. A copy that would change nothing is `Nothing`.
#[derive(Clone, Debug)]
pub enum HostTask {
    Record(Arc<Notify>),
    Wait(Arc<Notify>, Timeout),
    Copy { destination: Region, source: Region, reduce: Option<Opcode> },
    Nothing,
}

impl HostTask {
    /// Validates a copy or a reduction within `device`.
    pub fn copy(
        device: &Device,
        destination: &Region,
        source: &Region,
        reduce: Option<(DataType, ReduceOp)>,
    ) -> Result<Self> {
        device.require_own("destination", destination.device())?;
        device.require_own("source", source.device())?;
        require!(
            destination.len == source.len,
            "{} bytes cannot be copied into {}",
            source.len,
            destination.len
        );
        let opcode = |(data_type, op)| {
            Opcode::for_reduce(data_type, op).ok_or_else(|| {
                Error::Unsupported(format!("the copy engine has no {op} of {data_type}"))
            })
        };
        Self::transfer(destination.clone(), source.clone(), reduce.map(opcode).transpose()?)
    }

    /// Validates a copy or a reduction between regions of equal length that the stream's device can
    /// reach.
    pub fn transfer(destination: Region, source: Region, reduce: Option<Opcode>) -> Result<Self> {
        if source.len == 0 || destination.address == source.address && reduce.is_none() {
            return Ok(Self::Nothing);
        }
        require!(
            destination.address == source.address || !destination.overlaps(&source),
            "the source and the destination overlap"
        );
        Ok(Self::Copy { destination, source, reduce })
    }

    pub fn kind(&self) -> Option<TaskKind> {
        Some(match self {
            Self::Record(notify) => TaskKind::Record { notify_id: notify.id },
            &Self::Wait(ref notify, timeout) => TaskKind::Wait { notify_id: notify.id, timeout },
            Self::Copy { destination, source, reduce } => {
                let (destination, source, bytes) =
                    (destination.address, source.address, source.len);
                match reduce.and_then(|opcode| Some((opcode.data_type(), opcode.op().reduce_op()?)))
                {
                    Some((data_type, op)) => {
                        TaskKind::Reduce { destination, source, bytes, data_type, op }
                    }
                    None => TaskKind::Copy { destination, source, bytes },
                }
            }
            Self::Nothing => return None,
        })
    }

    /// Queues the task. If the stream is full, this first waits for earlier work.
    pub fn issue(&self, stream: &Stream) -> Result {
        stream.inner.make_room(1)?;
        let on_notify =
            |task, notify: &Arc<Notify>| stream.inner.enqueue(task, [notify.clone() as KeepAlive]);
        match self {
            Self::Record(notify) => on_notify(StreamTask::Record(notify.handle), notify),
            Self::Wait(notify, limit) => on_notify(StreamTask::Wait(notify.handle, *limit), notify),
            &Self::Copy { ref destination, ref source, reduce } => {
                let held = [destination, source].map(Region::keep_alive);
                let (destination, source, bytes) =
                    (destination.address, source.address, source.len);
                stream.inner.enqueue(StreamTask::Copy { destination, source, bytes, reduce }, held)
            }
            Self::Nothing => Ok(()),
        }
    }
}

impl Stream {
    /// Queues a copy between two buffers of this device.
    pub fn copy<T: Element>(&self, destination: &Buffer<T>, source: &Buffer<T>) -> Result {
        self.inner.note_own_work();
        HostTask::copy(self.device(), &destination.region, &source.region, None)?.issue(self)
    }
}

/// Issues each stream's items in order, from one OS thread. A full stream may be stuck on a wait
/// whose record is still in another stream's list, so the other streams go on while it has no room.
pub fn issue_interleaved<T>(
    mut lists: Vec<(Stream, VecDeque<T>)>,
    mut issue: impl FnMut(&Stream, T) -> Result,
) -> Result {
    let mut waited = Duration::ZERO;
    loop {
        for (stream, items) in &mut lists {
            while let Some(item) = items.pop_front_if(|_| stream.inner.has_room(1)) {
                issue(stream, item)?;
                waited = Duration::ZERO;
            }
        }
        lists.retain(|(_, items)| !items.is_empty());
        if lists.is_empty() {
            return Ok(());
        }
        for (stream, _) in &lists {
            if stream.inner.try_make_room(waited)? {
                break;
            }
            waited += poll_interval(waited);
        }
    }
}
