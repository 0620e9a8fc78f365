//! What the stand-in knows about the program's streams and events, and how a failure spreads
//! among them.
//!
//! The record of an event can be discarded with its stream's work. The event then fails whoever
//! waits for it, and so does every stream that waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, ThreadId};
use std::time::Duration;

use aicpu_host::runtime::{
    Calls, DeviceId, EventHandle, Result, RuntimeError, StreamHandle, StreamTask, code,
};
use parking_lot::Mutex;

use crate::ffi::failure;

/// A stream or an event.
pub type Key = (DeviceId, u64);

pub static TABLE: Mutex<Table> = Mutex::new(Table::EMPTY);

pub struct Table {
    /// Every host stream.
    pub streams: BTreeMap<Key, StreamState>,
    /// Each device's default stream, which a null handle stands for.
    pub defaults: BTreeMap<DeviceId, u64>,
    /// The last record of each event.
    pub records: BTreeMap<Key, Record>,
    /// The events that the program has destroyed while a stream may wait for them, oldest first.
    /// They are kept, because that stream can still fail through them.
    pub retired: Vec<Key>,
}

#[derive(Default)]
pub struct StreamState {
    /// The events that it has been told to wait for since it was last seen to drain.
    pub awaited: BTreeSet<u64>,
    pub failure: Failure,
    /// The error of a task that only a query has returned. CANN keeps it for the next wait.
    pub queried_error: Option<RuntimeError>,
}

/// Why a stream's work was last discarded.
#[derive(Clone, Default)]
pub struct Failure {
    pub error: Option<RuntimeError>,
    /// How often that has happened.
    pub count: u64,
    /// How many tasks have been queued since. It is `None` once a call has returned the error.
    pub backlog: Option<u32>,
    /// From then until new work is queued: the threads that have got the error.
    pub told: Option<Vec<ThreadId>>,
}

pub struct Record {
    pub stream: u64,
    /// Set if the record, or work before it, has been discarded.
    pub error: Option<RuntimeError>,
}

impl Failure {
    /// The error, unless a call has returned it.
    pub fn unreported(&self) -> Option<RuntimeError> {
        self.backlog.and(self.error.clone())
    }

    /// Notes that the calling thread gets the error. It returns the error if only others had.
    pub fn tell_this_thread(&mut self) -> Option<RuntimeError> {
        let own = thread::current().id();
        self.told.as_mut().filter(|told| !told.contains(&own))?.push(own);
        self.error.clone()
    }
}

impl Table {
    pub const EMPTY: Self = Self {
        streams: BTreeMap::new(),
        defaults: BTreeMap::new(),
        records: BTreeMap::new(),
        retired: Vec::new(),
    };

    /// Refuses an event that only this table keeps alive.
    pub fn require_event(&self, event: Key) -> Result {
        match self.retired.contains(&event) {
            true => Err(failure(code::BAD_HANDLE, "the event has been destroyed")),
            false => Ok(()),
        }
    }

    /// Forgets an event, and destroys it in the runtime.
    pub fn release_event(&mut self, runtime: &dyn Calls, key @ (device, event): Key) -> Result {
        self.records.remove(&key);
        self.streams.values_mut().for_each(|state| _ = state.awaited.remove(&event));
        runtime.destroy_event(device, EventHandle(event))
    }

    /// Releases the retired events that no stream waits for any more.
    pub fn release_retired(&mut self, runtime: &dyn Calls) {
        for event in std::mem::take(&mut self.retired) {
            if self.followers(event).next().is_some() {
                self.retired.push(event);
            } else {
                // The program's own call to destroy it has already returned.
                let _ = self.release_event(runtime, event);
            }
        }
    }

    pub fn failure(&self, stream: Key) -> Failure {
        self.streams.get(&stream).map(|state| state.failure.clone()).unwrap_or_default()
    }

    /// Notes that a stream's work is about to be discarded, so that its next wait returns `error`.
    pub fn fail(&mut self, runtime: &dyn Calls, stream: Key, error: &RuntimeError) {
        if let Some(StreamState { failure, .. }) = self.streams.get_mut(&stream) {
            let (error, count) = (Some(error.clone()), failure.count + 1);
            *failure = Failure { error, count, backlog: Some(0), told: None };
        }
        self.fail_events(runtime, stream, error);
    }

    /// Notes that no wait for a stream has an earlier failure to return.
    pub fn clear_failure(&mut self, stream: Key) {
        if let Some(StreamState { failure, queried_error, .. }) = self.streams.get_mut(&stream) {
            (failure.backlog, failure.told, *queried_error) = (None, None, None);
        }
    }

    /// Fails the events that a stream has yet to record, and the streams that wait for them.
    pub fn fail_events(
        &mut self,
        runtime: &dyn Calls,
        (device, stream): Key,
        error: &RuntimeError,
    ) {
        let mut lost = Vec::new();
        for (&(_, event), record) in self.records.range_mut((device, 0)..=(device, u64::MAX)) {
            if record.stream == stream
                && record.error.is_none()
                && !is_reached(runtime, device, event)
            {
                record.error = Some(error.clone());
                lost.push(event);
            }
        }
        for event in lost {
            let mut followers = Vec::from_iter(self.followers((device, event)));
            followers.retain(|&own| runtime.query_stream(device, StreamHandle(own)) == Ok(false));
            for follower in followers.into_iter().filter(|&follower| follower != stream) {
                self.fail_follower(runtime, (device, follower), event, error);
            }
        }
    }

    /// The streams that may be waiting for an event.
    pub fn followers(&self, (device, event): Key) -> impl Iterator<Item = u64> {
        let streams = self.streams.range((device, 0)..=(device, u64::MAX));
        streams.filter(move |(_, state)| state.awaited.contains(&event)).map(|(key, _)| key.1)
    }

    /// Fails a stream that waits for a lost event. Until a call has returned the error, the stream
    /// stays at that wait, so that nothing runs on the missing results.
    pub fn fail_follower(
        &mut self,
        runtime: &dyn Calls,
        key: Key,
        event: u64,
        error: &RuntimeError,
    ) {
        if self.failure(key).unreported().is_some() {
            return;
        }
        self.fail(runtime, key, error);
        // The abort wakes the threads that are blocked on the stream.
        let (device, stream) = (key.0, StreamHandle(key.1));
        let _ = runtime
            .abort_stream(device, stream)
            .and_then(|()| runtime.stop_stream(device, stream))
            .and_then(|()| {
                runtime.enqueue(device, stream, StreamTask::WaitEvent(EventHandle(event)))
            });
    }
}

pub fn is_reached(runtime: &dyn Calls, device: DeviceId, event: u64) -> bool {
    runtime.synchronize_event(device, EventHandle(event), Duration::ZERO) == Ok(true)
}
