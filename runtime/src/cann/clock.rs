//! The virtual NPU's clock, which our stand-ins for CANN's libraries export.

use std::time::Duration;

use super::api::ClockHooks;
use crate::calls::Clock;

impl Clock for ClockHooks {
    fn now(&self) -> Duration {
        // SAFETY: the hooks take and give only integers.
        Duration::from_nanos(unsafe { (self.aicpuClockNow)() })
    }

    fn park(&self, token: u64, limit: Option<Duration>) {
        let nanos = limit.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        // SAFETY: as above.
        unsafe { (self.aicpuClockPark)(token, nanos) }
    }

    fn unpark(&self, token: u64) {
        // SAFETY: as above.
        unsafe { (self.aicpuClockUnpark)(token) }
    }

    fn enrol(&self) -> u64 {
        // SAFETY: as above.
        unsafe { (self.aicpuClockEnrol)() }
    }

    fn enter(&self, participant: u64) {
        // SAFETY: as above.
        unsafe { (self.aicpuClockEnter)(participant) }
    }

    fn leave(&self, participant: u64) {
        // SAFETY: as above.
        unsafe { (self.aicpuClockLeave)(participant) }
    }
}
