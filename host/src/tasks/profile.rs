//! Tells the vendor's profiler about host threads' tasks and task loaders' workers, while it is on.

use std::sync::Arc;

use crate::comm::{Rank, Threads};
use crate::device::HostTask;
use crate::runtime::profiler::{Detail, Operands, Profiler, Report, WORKERS_PER_REPORT};
use crate::{Result, Runtime, Stream, TaskKind, ThreadId};

/// The id by which the OS knows the calling thread.
pub fn os_thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// A lost report is no reason to fail the work that it describes.
fn report(profiler: &dyn Profiler, report: Report) {
    if let Err(error) = profiler.report(os_thread_id(), report) {
        tracing::warn!("{error}");
    }
}

/// Reports that the OS threads `ids` are about to queue tasks for the calling one.
pub fn report_workers(rank: &Rank, ids: &[u32]) {
    let profiler = rank.device().runtime().profiler();
    if profiler.detail() >= Detail::Workers {
        let time = profiler.now();
        for ids in ids.chunks(WORKERS_PER_REPORT) {
            report(profiler, Report::Workers { time, ids: ids.into() });
        }
    }
}

/// Reads the clock that reports use.
pub fn profiler_time(runtime: &Runtime) -> u64 {
    runtime.profiler().now()
}

/// Reports that the calling thread has spent the time since `begin` on queueing `name`.
pub fn report_since(runtime: &Runtime, name: &str, begin: u64) {
    let profiler = runtime.profiler();
    if profiler.detail() >= Detail::Workers {
        let end = profiler.now();
        report(profiler, Report::Queued { name: name.into(), master: true, begin, end });
    }
}

/// Queues a task that involves no peer on `stream`, which is that of `thread`, and reports it.
pub fn issue_local(rank: &Arc<Rank>, thread: ThreadId, task: &HostTask, stream: &Stream) -> Result {
    let profiler = rank.device().runtime().profiler();
    if profiler.detail() < Detail::Tasks {
        return rank.issue(task, stream);
    }
    let (master, begin) = (Threads::new(rank).is_master(thread)?, profiler.now());
    rank.issue(task, stream)?;
    let end = profiler.now();
    if let Some((name, operands)) = task.kind().map(describe) {
        let (rank, ranks) = (rank.number(), rank.world.size());
        report(profiler, Report::Queued { name: name.into(), master, begin, end });
        report(profiler, Report::Task { name: name.into(), time: end, rank, ranks, operands });
    }
    Ok(())
}

/// The name by which the vendor's tools know a task, and its operands.
fn describe(kind: TaskKind) -> (&'static str, Operands) {
    let none = Operands::default();
    match kind {
        TaskKind::Record { notify_id } => {
            ("Notify_Record", Operands { notify_id: notify_id.into(), ..none })
        }
        TaskKind::Wait { notify_id, .. } => {
            ("Notify_Wait", Operands { notify_id: notify_id.into(), ..none })
        }
        TaskKind::Copy { destination, source, bytes } => {
            ("Memcpy", Operands { destination, source, bytes, ..none })
        }
        TaskKind::Reduce { destination, source, bytes, data_type, op } => {
            let reduction = Some((data_type as u32, op as u32));
            ("Reduce_Inline", Operands { destination, source, bytes, reduction, ..none })
        }
    }
}
