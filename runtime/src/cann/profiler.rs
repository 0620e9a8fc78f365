//! Reports to CANN's profiler, which tells us through a callback when it starts and stops.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};

use super::abi::{
    self, DataReport, Payload, ProfilerCommand, QueuedReport, ReportHeader, TaskPayload,
};
use super::api::Msprof;
use crate::RuntimeError;
use crate::profiler::{Detail, Operands, Profiler, Report, WORKERS_PER_REPORT};

/// The flag of a report that belongs to one run of an operator, and not to a stored graph.
const TRANSIENT: u32 = 1;

/// What the profiler is collecting. It is static because the callback takes no context.
static SWITCHES: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// `data` is null, or points to `bytes` bytes.
unsafe extern "C" fn on_command(kind: u32, data: *const c_void, bytes: u32) -> i32 {
    if kind == abi::PROFILER_SWITCH
        && !data.is_null()
        && bytes as usize >= size_of::<ProfilerCommand>()
    {
        // SAFETY: the caller's promise, and any bytes are a valid command.
        let command = unsafe { data.cast::<ProfilerCommand>().read_unaligned() };
        if abi::PROFILER_STARTS.contains(&command.action) {
            SWITCHES.store(command.switches, Ordering::Relaxed);
        } else if abi::PROFILER_STOPS.contains(&command.action) {
            SWITCHES.store(0, Ordering::Relaxed);
        }
    }
    0
}

impl Msprof {
    /// Asks to be told when profiling starts and stops. A failure only leaves profiling off.
    pub fn subscribe(&self) {
        // SAFETY: the callback has the declared type, and stays valid.
        let status = unsafe { (self.MsprofRegisterCallback)(abi::HCCL_MODULE, on_command) };
        if status != 0 {
            tracing::warn!(target: "aicpu_host", "MsprofRegisterCallback returned {status}");
        }
    }

    fn hash(&self, name: &str) -> u64 {
        // SAFETY: it reads that many bytes.
        unsafe { (self.MsprofGetHashId)(name.as_ptr().cast(), name.len()) }
    }

    fn send(&self, os_thread: u32, report: Report) -> (&'static str, i32) {
        let mut payload = Payload { room: [0; _] };
        let with_payload = |kind, time, payload, bytes| {
            let report =
                DataReport { header: ReportHeader::new(kind, os_thread, bytes), time, payload };
            // SAFETY: the report has the given size, and is copied before the call returns.
            let status = unsafe {
                (self.MsprofReportAdditionalInfo)(TRANSIENT, &report, size_of_val(&report) as u32)
            };
            ("MsprofReportAdditionalInfo", status)
        };
        match report {
            Report::Workers { time, ids } => {
                let (mut workers, count) =
                    ([0; 1 + WORKERS_PER_REPORT], ids.len().min(WORKERS_PER_REPORT));
                workers[0] = count as u32;
                workers[1..][..count].copy_from_slice(&ids[..count]);
                payload.workers = workers;
                with_payload(ReportHeader::WORKERS, time, payload, size_of_val(&workers))
            }
            Report::Queued { name, master, begin, end } => {
                let kind = if master {
                    ReportHeader::QUEUED_ON_MASTER
                } else {
                    ReportHeader::QUEUED_ON_OTHER
                };
                let header = ReportHeader::new(kind, os_thread, 0);
                let report = QueuedReport { header, begin, end, name: self.hash(&name) };
                // SAFETY: the report is copied before the call returns.
                ("MsprofReportApi", unsafe { (self.MsprofReportApi)(TRANSIENT, &report) })
            }
            Report::Task { name, time, rank, ranks, operands } => {
                let Operands { notify_id, source, destination, bytes, reduction } = operands;
                let (data_type, op) = reduction.unwrap_or((TaskPayload::UNSET, TaskPayload::UNSET));
                payload.task = TaskPayload {
                    name: self.hash(&name),
                    tag: u64::MAX,
                    rank,
                    peer: rank,
                    ranks,
                    mode: TaskPayload::OP_BASE_MODE,
                    notify_id,
                    source,
                    destination,
                    bytes,
                    op,
                    data_type,
                    transport: TaskPayload::LOCAL_TRANSPORT,
                    rdma: TaskPayload::UNSET,
                    ..TaskPayload::default()
                };
                with_payload(ReportHeader::TASK, time, payload, size_of::<TaskPayload>())
            }
        }
    }
}

/// Without the profiler's library, nothing ever turns profiling on.
impl Profiler for Option<Msprof> {
    fn detail(&self) -> Detail {
        match SWITCHES.load(Ordering::Relaxed) {
            switches if switches & abi::PROFILE_LEVEL_1 != 0 => Detail::Tasks,
            switches if switches & abi::PROFILE_LEVEL_0 != 0 => Detail::Workers,
            _ => Detail::Off,
        }
    }

    fn now(&self) -> u64 {
        // SAFETY: it takes nothing.
        self.as_ref().map_or(0, |library| unsafe { (library.MsprofSysCycleTime)() })
    }

    fn report(&self, os_thread: u32, report: Report) -> Result<(), RuntimeError> {
        match self.as_ref().map(|library| library.send(os_thread, report)) {
            None | Some((_, 0)) => Ok(()),
            Some((call, status)) => {
                Err(RuntimeError::new(call, status, "the profiler refused a report"))
            }
        }
    }
}
