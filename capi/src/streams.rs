//! The caller's streams and events.
//!
//! The runtime reports nothing of a communicator's queues. So once HCCL has queued work on a stream
//! it is adopted, and every wait for it goes through a [`Stream`], which polls.

use std::collections::BTreeMap;
use std::time::Duration;

use aicpu_host::runtime::{
    Calls, DeviceId, EventHandle, Result, RuntimeError, Side, StreamHandle, StreamTask, code,
};
use aicpu_host::{Device, Error, Stream, foreign};
use parking_lot::Mutex;

use crate::process::{self, refusal};
use crate::staging;

struct Tables {
    /// Every host stream, with its wrapper if it is adopted.
    streams: BTreeMap<(DeviceId, u64), Option<Stream>>,
    /// What a null handle stands for.
    defaults: BTreeMap<DeviceId, u64>,
    /// The stream of each event's last record.
    records: BTreeMap<(DeviceId, u64), u64>,
}

const EMPTY: Tables =
    Tables { streams: BTreeMap::new(), defaults: BTreeMap::new(), records: BTreeMap::new() };
static TABLES: Mutex<Tables> = Mutex::new(EMPTY);

/// The same [`Stream`] for a handle, until the caller destroys it.
pub fn adopt(device: &Device, handle: u64) -> aicpu_host::Result<Stream> {
    let mut tables = TABLES.lock();
    let Some(entry) = tables.streams.get_mut(&(DeviceId(device.ordinal()), handle)) else {
        return Err(Error::Invalid(format!(
            "{handle:#x} is no stream of device {}",
            device.ordinal()
        )));
    };
    match entry {
        Some(stream) => Ok(stream.clone()),
        None => Ok(entry.insert(foreign::stream(device, StreamHandle(handle))?).clone()),
    }
}

/// Discards what is still queued, and forgets every handle.
pub fn forget() {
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

/// Waits for every stream, and gives the first failure.
pub fn wait_for_device(runtime: &dyn Calls, device: DeviceId) -> Result {
    let all = Vec::from_iter(TABLES.lock().streams.keys().copied());
    let own = all.into_iter().filter(|key| key.0 == device);
    let waits = own.map(|(_, handle)| Queue { runtime, device, handle }.wait(None).map(drop));
    Vec::from_iter(waits).into_iter().collect()
}

/// `false` if `limit` ran out first.
pub fn wait_for_event(
    runtime: &dyn Calls,
    device: DeviceId,
    event: u64,
    limit: Duration,
) -> Result<bool> {
    let recorder = Queue::recorder_of(runtime, device, event);
    let reached = match recorder.and_then(|queue| Some((queue, queue.adopted()?))) {
        Some((queue, stream)) => foreign::wait(&stream, Some(EventHandle(event)), limit)
            .map_err(|error| queue.failure(error))?,
        None => runtime.synchronize_event(device, EventHandle(event), limit)?,
    };
    staging::settle(runtime).map(|()| reached)
}

pub fn destroy_event(runtime: &dyn Calls, device: DeviceId, event: u64) -> Result {
    TABLES.lock().records.remove(&(device, event));
    runtime.destroy_event(device, EventHandle(event))
}

/// The stream that a call names.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub runtime: &'a dyn Calls,
    pub device: DeviceId,
    pub handle: u64,
}

/// A null handle is the device's default stream.
pub fn queue(runtime: &dyn Calls, device: DeviceId, handle: u64) -> Result<Queue<'_>> {
    if handle != 0 {
        return Ok(Queue { runtime, device, handle });
    }
    let mut tables = TABLES.lock();
    let handle = match tables.defaults.get(&device) {
        Some(&handle) => handle,
        None => runtime.create_stream(device, Side::Host)?.0,
    };
    tables.defaults.insert(device, handle);
    tables.streams.entry((device, handle)).or_default();
    Ok(Queue { runtime, device, handle })
}

impl<'a> Queue<'a> {
    fn recorder_of(runtime: &'a dyn Calls, device: DeviceId, event: u64) -> Option<Self> {
        TABLES.lock().records.get(&(device, event)).map(|&handle| Self { runtime, device, handle })
    }

    fn adopted(self) -> Option<Stream> {
        TABLES.lock().streams.get(&(self.device, self.handle)).cloned().flatten()
    }

    pub fn enqueue(self, task: StreamTask) -> Result {
        match self.adopted() {
            Some(stream) => foreign::enqueue(&stream, task).map_err(|error| self.failure(error)),
            None => self.runtime.enqueue(self.device, StreamHandle(self.handle), task),
        }
    }

    pub fn record(self, event: u64) -> Result {
        self.enqueue(StreamTask::RecordEvent(EventHandle(event)))?;
        TABLES.lock().records.insert((self.device, event), self.handle);
        Ok(())
    }

    pub fn await_event(self, event: u64) -> Result {
        if let Some(leader) =
            Self::recorder_of(self.runtime, self.device, event).and_then(Self::adopted)
        {
            let stream = adopt(leader.device(), self.handle).map_err(process::invalid)?;
            foreign::follow(&stream, &leader);
        }
        self.enqueue(StreamTask::WaitEvent(EventHandle(event)))
    }

    /// `false` if `limit` ran out first.
    pub fn wait(self, limit: Option<Duration>) -> Result<bool> {
        let drained = match self.adopted() {
            Some(stream) => foreign::wait(&stream, None, limit.unwrap_or(Duration::MAX))
                .map_err(|error| self.failure(error))?,
            None => self.runtime.synchronize(self.device, StreamHandle(self.handle), limit)?,
        };
        staging::settle(self.runtime).map(|()| drained)
    }

    pub fn abort(self) -> Result {
        self.adopted().inspect(foreign::abandon);
        self.runtime.abort_stream(self.device, StreamHandle(self.handle))?;
        staging::discard(self)
    }

    /// It does not wait for the work.
    pub fn destroy(self) -> Result {
        let stream = TABLES.lock().streams.remove(&(self.device, self.handle));
        stream.flatten().inspect(foreign::abandon);
        self.runtime.destroy_stream(self.device, StreamHandle(self.handle))?;
        staging::discard(self)
    }

    /// A status code cannot carry a diagnosis, so that goes to standard error.
    fn failure(self, error: Error) -> RuntimeError {
        let code = match error {
            Error::Runtime { error, .. } => return error,
            Error::Failed(_) => code::TASK_FAILED,
            Error::Suspended { .. } => code::STREAM_ABORTED,
            _ => return process::invalid(error),
        };
        process::report(&format!("a stream of device {}", self.device.0), &error.to_string());
        // The stream's own failure says more than one in tidying up after it.
        _ = staging::discard(self);
        refusal(code, error)
    }
}
