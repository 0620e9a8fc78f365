//! The program's streams and events.
//!
//! The runtime does not see a failure on a communicator's queues. So a stream that HCCL has used is
//! wrapped in a [`Stream`], and every wait for it goes through that wrapper, which polls.

use std::collections::BTreeMap;
use std::time::Duration;

use aicpu_host::runtime::{
    Calls, DeviceId, EventHandle, Result, RuntimeError, Side, StreamHandle, StreamTask, code,
};
use aicpu_host::{Device, Error, Stream, foreign};
use parking_lot::Mutex;

use super::staging;
use crate::ffi::{failure, invalid, report};

struct Tables {
    /// Every host stream, with its wrapper if it has one.
    streams: BTreeMap<(DeviceId, u64), Option<Stream>>,
    /// Each device's default stream, which a null handle stands for.
    defaults: BTreeMap<DeviceId, u64>,
    /// The stream on which each event was last recorded.
    records: BTreeMap<(DeviceId, u64), u64>,
}

const EMPTY: Tables =
    Tables { streams: BTreeMap::new(), defaults: BTreeMap::new(), records: BTreeMap::new() };
static TABLES: Mutex<Tables> = Mutex::new(EMPTY);

/// Returns the wrapper of a stream, and creates it on first use.
pub fn wrap(device: &Device, handle: u64) -> aicpu_host::Result<Stream> {
    let (mut tables, ordinal) = (TABLES.lock(), device.ordinal());
    match tables.streams.get_mut(&(DeviceId(ordinal), handle)) {
        Some(Some(wrapper)) => Ok(wrapper.clone()),
        Some(slot) => Ok(slot.insert(foreign::stream(device, StreamHandle(handle))?).clone()),
        None => Err(Error::Invalid(format!("{handle:#x} is not a stream of device {ordinal}"))),
    }
}

/// Forgets every handle, and discards the work that is still queued on wrapped streams.
pub fn clear() {
    let tables = std::mem::replace(&mut *TABLES.lock(), EMPTY);
    tables.streams.values().flatten().for_each(foreign::abandon);
}

pub fn create(runtime: &dyn Calls, device: DeviceId, side: Side) -> Result<u64> {
    let StreamHandle(handle) = runtime.create_stream(device, side)?;
    if side == Side::Host {
        TABLES.lock().streams.insert((device, handle), None);
    }
    Ok(handle)
}

/// Waits for every stream of a device, even after one has failed, and returns the first failure.
pub fn wait_for_device(runtime: &dyn Calls, device: DeviceId) -> Result {
    let all = Vec::from_iter(TABLES.lock().streams.keys().copied());
    let own = all.into_iter().filter(|key| key.0 == device);
    let waits = own.map(|(_, handle)| AclStream { runtime, device, handle }.wait(None).map(drop));
    Vec::from_iter(waits).into_iter().collect()
}

/// Waits for the last record of an event. It returns `false` if `limit` ran out first.
pub fn wait_for_event(
    runtime: &dyn Calls,
    device: DeviceId,
    event: u64,
    limit: Duration,
) -> Result<bool> {
    let recorder = AclStream::that_recorded(runtime, device, event);
    let reached = match recorder.and_then(|stream| Some((stream, stream.wrapper()?))) {
        Some((stream, wrapper)) => foreign::wait(&wrapper, Some(EventHandle(event)), limit)
            .map_err(|error| stream.report_failure(error))?,
        None => runtime.synchronize_event(device, EventHandle(event), limit)?,
    };
    staging::complete_finished(runtime).map(|()| reached)
}

pub fn destroy_event(runtime: &dyn Calls, device: DeviceId, event: u64) -> Result {
    TABLES.lock().records.remove(&(device, event));
    runtime.destroy_event(device, EventHandle(event))
}

/// An `aclrtStream`, with the runtime and the device that it belongs to.
#[derive(Clone, Copy)]
pub struct AclStream<'a> {
    pub runtime: &'a dyn Calls,
    pub device: DeviceId,
    pub handle: u64,
}

/// Resolves a stream argument. Null is the device's default stream, which is created on first use.
pub fn resolve(runtime: &dyn Calls, device: DeviceId, handle: u64) -> Result<AclStream<'_>> {
    if handle != 0 {
        return Ok(AclStream { runtime, device, handle });
    }
    let mut tables = TABLES.lock();
    let handle = match tables.defaults.get(&device) {
        Some(&handle) => handle,
        None => runtime.create_stream(device, Side::Host)?.0,
    };
    tables.defaults.insert(device, handle);
    tables.streams.entry((device, handle)).or_default();
    Ok(AclStream { runtime, device, handle })
}

impl<'a> AclStream<'a> {
    fn that_recorded(runtime: &'a dyn Calls, device: DeviceId, event: u64) -> Option<Self> {
        TABLES.lock().records.get(&(device, event)).map(|&handle| Self { runtime, device, handle })
    }

    fn wrapper(self) -> Option<Stream> {
        TABLES.lock().streams.get(&(self.device, self.handle)).cloned().flatten()
    }

    pub fn enqueue(self, task: StreamTask) -> Result {
        match self.wrapper() {
            Some(own) => foreign::enqueue(&own, task).map_err(|error| self.report_failure(error)),
            None => self.runtime.enqueue(self.device, StreamHandle(self.handle), task),
        }
    }

    pub fn record_event(self, event: u64) -> Result {
        self.enqueue(StreamTask::RecordEvent(EventHandle(event)))?;
        TABLES.lock().records.insert((self.device, event), self.handle);
        Ok(())
    }

    /// Queues a wait for an event. If a wrapped stream recorded the event, this stream is wrapped
    /// too, so that a wait for it also sees the failures of the other's communicators.
    pub fn wait_event(self, event: u64) -> Result {
        let recorder = Self::that_recorded(self.runtime, self.device, event);
        if let Some(recorder) = recorder.and_then(Self::wrapper) {
            foreign::follow(&wrap(recorder.device(), self.handle).map_err(invalid)?, &recorder);
        }
        self.enqueue(StreamTask::WaitEvent(EventHandle(event)))
    }

    /// Blocks until the queued work has run. It returns `false` if `limit` ran out first.
    pub fn wait(self, limit: Option<Duration>) -> Result<bool> {
        let drained = match self.wrapper() {
            Some(own) => foreign::wait(&own, None, limit.unwrap_or(Duration::MAX))
                .map_err(|error| self.report_failure(error))?,
            None => self.runtime.synchronize(self.device, StreamHandle(self.handle), limit)?,
        };
        staging::complete_finished(self.runtime).map(|()| drained)
    }

    pub fn abort(self) -> Result {
        self.wrapper().inspect(foreign::abandon);
        self.runtime.abort_stream(self.device, StreamHandle(self.handle))?;
        staging::discard(self.runtime, self.device, self.handle)
    }

    /// Destroys the stream without waiting for its work.
    pub fn destroy(self) -> Result {
        let wrapper = TABLES.lock().streams.remove(&(self.device, self.handle));
        wrapper.flatten().inspect(foreign::abandon);
        self.runtime.destroy_stream(self.device, StreamHandle(self.handle))?;
        staging::discard(self.runtime, self.device, self.handle)
    }

    /// Converts the wrapper's error to a status code. A code cannot carry a diagnosis, so the
    /// diagnosis is printed on standard error.
    fn report_failure(self, error: Error) -> RuntimeError {
        let code = match error {
            Error::Runtime { error, .. } => return error,
            Error::Failed(_) => code::TASK_FAILED,
            Error::Suspended { .. } => code::STREAM_ABORTED,
            _ => return invalid(error),
        };
        report(&format!("a stream of device {}", self.device.0), &error.to_string());
        // The stream's failure is more useful to the caller than an error in this clean-up.
        _ = staging::discard(self.runtime, self.device, self.handle);
        failure(code, error)
    }
}
