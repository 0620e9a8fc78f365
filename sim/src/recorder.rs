//! The stand-in for the vendor's profiler. It measures nothing, and keeps what it is told.

use std::any::Any;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Instant;

use aicpu_runtime::RuntimeError;
use aicpu_runtime::calls::Calls;
use aicpu_runtime::profiler::{Detail, Profiler, Report};
use parking_lot::Mutex;

/// The profiler of one process on a virtual NPU.
#[derive(Default)]
pub struct Recorder {
    detail: AtomicU8,
    reports: Mutex<Vec<(u32, Report)>>,
}

impl Recorder {
    /// Returns the recorder of a runtime, if that is a virtual NPU's.
    pub fn of(runtime: &dyn Calls) -> Option<&Self> {
        (runtime.profiler() as &dyn Any).downcast_ref()
    }

    /// Starts or stops profiling.
    pub fn set_detail(&self, detail: Detail) {
        self.detail.store(detail as u8, Ordering::Relaxed);
    }

    /// Takes the reports so far, each with the OS thread that made it.
    pub fn take(&self) -> Vec<(u32, Report)> {
        std::mem::take(&mut self.reports.lock())
    }
}

impl Profiler for Recorder {
    fn detail(&self) -> Detail {
        [Detail::Off, Detail::Workers, Detail::Tasks]
            [usize::from(self.detail.load(Ordering::Relaxed))]
    }

    /// Counts real nanoseconds, because reports time the host's own work.
    fn now(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }

    /// Keeps a report even while profiling is off, so that a test sees it.
    fn report(&self, os_thread: u32, report: Report) -> Result<(), RuntimeError> {
        self.reports.lock().push((os_thread, report));
        Ok(())
    }
}
