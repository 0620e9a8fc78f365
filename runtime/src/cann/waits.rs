//! Waiting for a stream or an event, with a time limit.

use std::time::Duration;

use super::backend::Cann;
use super::invoke::call;
use crate::calls::{DeviceId, EventHandle, Result, StreamHandle, code};

/// Converts a time limit to milliseconds. The least is 1, since CANN refuses 0.
fn millis(limit: Duration) -> i32 {
    limit.as_micros().div_ceil(1000).clamp(1, i32::MAX as u128) as i32
}

/// Turns the result of a wait into whether it ended in time.
fn in_time(waited: Result, timed_out: i32) -> Result<bool> {
    waited
        .map(|()| true)
        .or_else(|error| if error.code == timed_out { Ok(false) } else { Err(error) })
}

impl Cann {
    pub(super) fn wait_for_stream(
        &self,
        device: DeviceId,
        stream: StreamHandle,
        limit: Option<Duration>,
    ) -> Result<bool> {
        let (stream, limit) = (stream.0 as _, limit.map_or(-1, millis));
        let waited = call!(self.on(device).acl.aclrtSynchronizeStreamWithTimeout(stream, limit));
        in_time(waited, code::SYNCHRONIZE_TIMED_OUT)
    }

    pub(super) fn wait_for_event(
        &self,
        device: DeviceId,
        event: EventHandle,
        limit: Duration,
    ) -> Result<bool> {
        let (event, limit) = (event.0 as _, millis(limit));
        let waited = call!(self.on(device).acl.aclrtSynchronizeEventWithTimeout(event, limit));
        in_time(waited, code::EVENT_TIMED_OUT)
    }
}
