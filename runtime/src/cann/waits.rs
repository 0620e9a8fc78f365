//! Waiting for a stream or an event, with a time limit.
//!
//! CANN's own waits with a limit treat its expiry as an error: they log it, and may ask the device
//! for a dump of its streams. Our limits run out all the time, between polls, so these waits query.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::backend::Cann;
use super::invoke::call;
use crate::calls::{Calls, DeviceId, EventHandle, Result, StreamHandle};

/// `ACL_EVENT_RECORDED_STATUS_COMPLETE`
const EVENT_REACHED: u32 = 1;

/// A wait starts with this many queries in a row, because the system cannot sleep for less than
/// the shortest operations take.
const SPINS: u32 = 64;
const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
/// Up to here a pause is an eighth of the time waited, and after it as long as that time.
const SHORT_WAIT: Duration = Duration::from_millis(10);

impl Cann {
    pub(super) fn wait_for_stream(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        limit: Option<Duration>,
    ) -> Result<bool> {
        let drained = || self.query_stream(device, stream);
        let queried = limit.map_or(Ok(true), |limit| self.query_until(limit, drained));
        if queried == Ok(false) {
            return queried;
        }
        // Only this call takes the error of a task that has failed. A query need not even show it.
        let synchronized = call!(self.on(device).acl.aclrtSynchronizeStream(stream.0 as _));
        queried.and(synchronized.map(|()| true))
    }

    pub(super) fn wait_for_event(
        &self,
        device: DeviceId,
        event: EventHandle,
        limit: Duration,
    ) -> Result<bool> {
        self.query_until(limit, || {
            let mut status = 0;
            call!(self.on(device).acl.aclrtQueryEventStatus(event.0 as _, &mut status))?;
            Ok(status == EVENT_REACHED)
        })
    }

    /// Repeats `query` at growing intervals, and returns whether it held within `limit`.
    fn query_until(&self, limit: Duration, query: impl Fn() -> Result<bool>) -> Result<bool> {
        // The host's own parking tokens count up from 1.
        static NEXT_TOKEN: AtomicU64 = AtomicU64::new(1 << 63);
        let (clock, mut spins) = (self.clock(), 0..SPINS);
        let start = clock.now();
        while !query()? {
            let waited = clock.now().saturating_sub(start);
            if waited >= limit {
                return Ok(false);
            }
            if spins.next().is_none() {
                let pause = if waited < SHORT_WAIT { waited / 8 } else { waited };
                let pause = pause.max(SHORTEST_PAUSE).min(limit - waited);
                clock.park(NEXT_TOKEN.fetch_add(1, Ordering::Relaxed), Some(pause));
            }
        }
        Ok(true)
    }
}
