//! What the host tells the vendor's profiler.

use std::any::Any;

use serde::Serialize;

use crate::RuntimeError;

/// The most thread ids in one [`Report::Workers`].
pub const WORKERS_PER_REPORT: usize = 25;

/// The profiler of a process.
pub trait Profiler: Any + Send + Sync {
    /// How much it wants to be told now. This is asked for every task, so it must be cheap.
    fn detail(&self) -> Detail;
    /// Reads the host clock that reports use. Its unit is the profiler's own.
    fn now(&self) -> u64;
    /// Hands it a report that the OS thread `os_thread` makes.
    fn report(&self, os_thread: u32, report: Report) -> Result<(), RuntimeError>;
}

/// How much a profiler wants to be told. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Profiling is off.
    #[default]
    Off,
    /// Which OS threads queue tasks for another one. This is the vendor's level 0.
    Workers,
    /// Every task of a host thread. This is the vendor's level 1.
    Tasks,
}

/// One record for the profiler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[allow(missing_docs, reason = "the variants' comments describe their fields")]
pub enum Report {
    /// At `time`, the OS threads `ids` start to queue tasks for the reporting thread.
    Workers { time: u64, ids: Vec<u32> },
    /// The task `name` was queued between `begin` and `end`, on a master thread or on another one.
    Queued { name: String, master: bool, begin: u64, end: u64 },
    /// What the task does that was queued at `time`.
    Task { name: String, time: u64, rank: u32, ranks: u32, operands: Operands },
}

/// What a task within one device works on. The fields that do not apply to it have their defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Operands {
    pub notify_id: u64,
    pub source: u64,
    pub destination: u64,
    pub bytes: u64,
    /// The `HcclDataType` and the `HcclReduceOp` of a reduction.
    pub reduction: Option<(u32, u32)>,
}
