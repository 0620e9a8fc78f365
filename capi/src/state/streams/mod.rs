//! The program's streams and events.
//!
//! Like CANN's, these calls poll nothing, and see only what the runtime sees. A library that
//! discards a stream's work can give the reason with [`explain_failure`].
//!
//! `table` is the state behind them, and `listeners` tells other libraries of new and ending streams.

pub mod listeners;
mod table;

use std::sync::OnceLock;
use std::time::Duration;

use aicpu_host::foreign::Blocked;
use aicpu_host::runtime::{
    Calls, ComputeCommand, DeviceId, EventHandle, Result, RuntimeError, Side, StreamHandle,
    StreamTask, code,
};
use parking_lot::Mutex;

use self::listeners::Change;
use self::table::{Key, Record, StreamState, TABLE, Table, is_reached};
use super::{machine, mappings, staging};
use crate::ffi::failure;

/// How often a wait that depends on an event checks whether the event's record has been discarded.
const EVENT_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A stream that has failed takes this many more tasks, a little less than fill it.
const MAX_BACKLOG: u32 = 2000;

/// The functions that are told what happens to the program's streams.
pub struct Callbacks {
    pub on_error: fn(DeviceId, u64, RuntimeError),
    /// Returns text to append to the message of a wait, for a stream or an event, that ran out.
    pub on_expired: fn(DeviceId, Option<u64>) -> String,
    pub before_abort: fn(DeviceId, u64),
    pub before_destroy: fn(DeviceId, u64),
}

pub static CALLBACKS: OnceLock<Callbacks> = OnceLock::new();

pub fn is_host_stream(device: DeviceId, handle: u64) -> bool {
    TABLE.lock().streams.contains_key(&(device, handle))
}

/// Gives the code and the message for the failure that the caller is about to cause on a stream.
/// `None` takes back one that no call has returned.
pub fn explain_failure(runtime: &dyn Calls, stream: Key, error: Option<RuntimeError>) {
    match error {
        Some(error) => TABLE.lock().fail(runtime, stream, &error),
        None => TABLE.lock().clear_failure(stream),
    }
}

/// Forgets every handle.
pub fn clear() {
    let all = Vec::from_iter(TABLE.lock().streams.keys().copied());
    for (device, handle) in all {
        listeners::announce(handle, Change::AboutToBeDestroyed);
        CALLBACKS.get().inspect(|callbacks| (callbacks.before_destroy)(device, handle));
    }
    *TABLE.lock() = Table::EMPTY;
}

pub fn create(runtime: &dyn Calls, device: DeviceId, side: Side) -> Result<u64> {
    let created = runtime.create_stream(device, side);
    let StreamHandle(handle) = created.map_err(|error| machine::name_holders(device, error))?;
    if side == Side::Host {
        TABLE.lock().streams.entry((device, handle)).or_default();
    }
    listeners::announce(handle, Change::Created);
    Ok(handle)
}

/// Waits for every stream of a device, even after one has failed, and returns the first failure.
/// `limit` applies to each stream, and the result is `false` if it ran out.
pub fn wait_for_device(
    runtime: &dyn Calls,
    device: DeviceId,
    limit: Option<Duration>,
) -> Result<bool> {
    let all = Vec::from_iter(TABLE.lock().streams.keys().copied());
    let own = all.into_iter().filter(|key| key.0 == device);
    let waits = own.map(|(_, handle)| AclStream { runtime, device, handle }.synchronize(limit));
    Vec::from_iter(waits).into_iter().try_fold(true, |all, drained| Ok(drained? && all))
}

/// Tells the diagnosis of hangs that a framework is blocked until `stream` has run. Any other
/// program may have a thread for each communicator, and so make calls while one of them waits.
fn note_wait(device: DeviceId, stream: Option<u64>, limit: Option<Duration>) -> Option<Blocked> {
    let blocks_program = mappings::is_enabled() && limit.is_none();
    Some(Blocked::on(device, StreamHandle(stream.filter(|_| blocks_program)?)))
}

/// Repeats `wait` with short limits until it returns `true` or `limit` has run out.
fn in_slices(limit: Option<Duration>, wait: impl Fn(Duration) -> Result<bool>) -> Result<bool> {
    let mut left = limit.unwrap_or(Duration::MAX);
    while left > EVENT_CHECK_INTERVAL {
        if wait(EVENT_CHECK_INTERVAL)? {
            return Ok(true);
        }
        left -= EVENT_CHECK_INTERVAL;
    }
    wait(left)
}

/// Waits for the last record of an event. It returns `false` if `limit` ran out first.
pub fn wait_for_event(
    runtime: &dyn Calls,
    device: DeviceId,
    event: u64,
    limit: Option<Duration>,
) -> Result<bool> {
    TABLE.lock().require_event((device, event))?;
    let recorder = TABLE.lock().records.get(&(device, event)).map(|last| last.stream);
    let _blocked = note_wait(device, recorder, limit);
    let reached = in_slices(limit, |slice| {
        let reached = runtime.synchronize_event(device, EventHandle(event), slice)?;
        let lost = TABLE.lock().records.get(&(device, event)).and_then(|last| last.error.clone());
        lost.map_or(Ok(reached), Err)
    })?;
    staging::complete_finished(runtime).map(|()| reached)
}

/// Destroys an event without waiting. The tasks that are already queued on it still run.
pub fn destroy_event(runtime: &dyn Calls, device: DeviceId, event: u64) -> Result {
    let (key, mut table) = ((device, event), TABLE.lock());
    table.require_event(key)?;
    if table.followers(key).next().is_none() || !table.records.contains_key(&key) {
        return table.release_event(runtime, key);
    }
    table.retired.push(key);
    // A program that waits only for events never shows that its streams have drained.
    while let Some(&oldest) = table.retired.first().filter(|key| is_reached(runtime, key.0, key.1))
    {
        table.retired.remove(0);
        table.release_event(runtime, oldest)?;
    }
    Ok(())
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
    let mut table = TABLE.lock();
    if let Some(&handle) = table.defaults.get(&device) {
        return Ok(AclStream { runtime, device, handle });
    }
    let StreamHandle(handle) = runtime.create_stream(device, Side::Host)?;
    table.defaults.insert(device, handle);
    table.streams.entry((device, handle)).or_default();
    drop(table);
    listeners::announce(handle, Change::Created);
    Ok(AclStream { runtime, device, handle })
}

impl AclStream<'_> {
    fn key(self) -> Key {
        (self.device, self.handle)
    }

    /// Uses the state of this stream, unless it is not a host stream.
    fn state<T>(self, action: impl FnOnce(&mut StreamState) -> Option<T>) -> Option<T> {
        TABLE.lock().streams.get_mut(&self.key()).and_then(action)
    }

    pub fn is_default(self) -> bool {
        TABLE.lock().defaults.get(&self.device) == Some(&self.handle)
    }

    pub fn enqueue(self, task: StreamTask) -> Result {
        self.submit(|| self.runtime.enqueue(self.device, StreamHandle(self.handle), task))
    }

    /// Makes `call`, which adds one task to this stream.
    pub fn submit(self, call: impl FnOnce() -> Result) -> Result {
        let mut table = TABLE.lock();
        if let Some(state) = table.streams.get_mut(&self.key()) {
            state.failure.told = None;
            state.failure.backlog.iter_mut().for_each(|tasks| *tasks += 1);
        }
        let before = table.failure(self.key());
        drop(table);
        let queued = match before.unreported() {
            Some(error) if before.backlog > Some(MAX_BACKLOG) => {
                return Err(self.report(before.count, error));
            }
            _ => call(),
        };
        queued.map_err(|error| match error.code {
            code::STREAM_ABORTED => self.report(before.count, error),
            _ => error,
        })
    }

    pub fn record_event(self, event: u64) -> Result {
        TABLE.lock().require_event((self.device, event))?;
        self.enqueue(StreamTask::RecordEvent(EventHandle(event)))?;
        let mut table = TABLE.lock();
        let record = Record { stream: self.handle, error: table.failure(self.key()).unreported() };
        table.records.insert((self.device, event), record);
        Ok(())
    }

    pub fn wait_event(self, event: u64) -> Result {
        let mut table = TABLE.lock();
        table.require_event((self.device, event))?;
        table.streams.entry(self.key()).and_modify(|state| _ = state.awaited.insert(event));
        let lost = table.records.get(&(self.device, event)).and_then(|last| last.error.clone());
        if let Some(error) = lost {
            table.fail_follower(self.runtime, self.key(), event, &error);
            return Ok(());
        }
        drop(table);
        self.enqueue(StreamTask::WaitEvent(EventHandle(event)))
    }

    /// Returns whether the stream has drained.
    pub fn query(self) -> Result<bool> {
        self.state(|state| state.failure.tell_this_thread()).map_or(Ok(()), Err)?;
        self.wait(Some(Duration::ZERO)).inspect_err(|error| {
            if error.code != code::STREAM_CAPTURED
                && let Some(state) = TABLE.lock().streams.get_mut(&self.key())
            {
                let is_explained = state.failure.error.as_ref() == Some(error);
                state.queried_error = (!is_explained).then(|| error.clone());
            }
        })
    }

    /// Like [`wait`](Self::wait), but it also returns an error that only a query or another thread
    /// has got.
    pub fn synchronize(self, limit: Option<Duration>) -> Result<bool> {
        let earlier = self
            .state(|state| state.queried_error.take().or_else(|| state.failure.tell_this_thread()));
        earlier.map_or_else(|| self.wait(limit), Err)
    }

    /// Blocks until the queued work has run. It returns `false` if `limit` ran out first.
    pub fn wait(self, limit: Option<Duration>) -> Result<bool> {
        let stream = StreamHandle(self.handle);
        self.wait_through(limit, |limit| self.runtime.synchronize(self.device, stream, limit))
    }

    /// Like [`wait`](Self::wait), for host code that computes as the stream's next task. The host
    /// itself is not ordered after the stream's work.
    pub fn await_idle(self, limit: Option<Duration>) -> Result<bool> {
        self.wait_through(limit, |limit| self.compute(ComputeCommand::AwaitIdle(limit)))
    }

    pub fn compute(self, command: ComputeCommand) -> Result<bool> {
        self.runtime.compute_command(self.device, StreamHandle(self.handle), command)
    }

    /// Makes the runtime's `call` until the stream has drained or failed, or `limit` has run out.
    fn wait_through(
        self,
        limit: Option<Duration>,
        call: impl Fn(Option<Duration>) -> Result<bool>,
    ) -> Result<bool> {
        let _blocked = note_wait(self.device, Some(self.handle), limit);
        let table = TABLE.lock();
        let count = table.failure(self.key()).count;
        let awaited = table.streams.get(&self.key()).map(|state| state.awaited.clone());
        drop(table);
        let check = || {
            let latest = TABLE.lock().failure(self.key());
            let is_news = latest.count > count || latest.backlog.is_some();
            latest.error.filter(|_| is_news).map_or(Ok(()), Err)
        };
        let wait = |limit| {
            check()?;
            let drained = call(limit)?;
            check().map(|()| drained)
        };
        let awaited = awaited.unwrap_or_default();
        let waited = if awaited.is_empty() {
            wait(limit)
        } else {
            in_slices(limit, |slice| wait(Some(slice)))
        };
        let drained = waited.map_err(|error| self.report(count, error))?;
        if drained && !awaited.is_empty() {
            let mut table = TABLE.lock();
            if let Some(state) = table.streams.get_mut(&self.key()) {
                state.awaited.retain(|event| !awaited.contains(event));
            }
            table.release_retired(self.runtime);
        }
        staging::complete_finished(self.runtime).map(|()| drained)
    }

    /// Returns the error for a call that began after `count` failures and has met `error`. If the
    /// stream's work was discarded, so is what has been queued since, and the stream is usable again.
    fn report(self, count: u64, error: RuntimeError) -> RuntimeError {
        // This refuses the wait, and says nothing of the stream's work.
        if error.code == code::STREAM_CAPTURED {
            return error;
        }
        // No thread may go on to queue new work before the first has finished here.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let known = TABLE.lock().failure(self.key());
        if let Some(reported) =
            known.error.filter(|_| known.count > count && known.backlog.is_none())
        {
            self.state(|state| state.failure.tell_this_thread());
            return reported;
        }
        CALLBACKS.get().inspect(|own| (own.on_error)(self.device, self.handle, error.clone()));
        let Some(explained) = TABLE.lock().failure(self.key()).unreported() else { return error };
        // The stream's failure is more useful to the caller than an error in this clean-up.
        _ = self.discard(&explained, Calls::abort_stream);
        self.state(|state| {
            (state.failure.backlog, state.failure.told) = (None, Some(Vec::new()));
            state.failure.tell_this_thread()
        });
        explained
    }

    pub fn abort(self) -> Result {
        TABLE.lock().clear_failure(self.key());
        CALLBACKS.get().inspect(|callbacks| (callbacks.before_abort)(self.device, self.handle));
        self.discard(&failure(code::STREAM_ABORTED, "the stream was aborted"), Calls::abort_stream)
    }

    /// Destroys the stream without waiting for its work.
    pub fn destroy(self) -> Result {
        if self.runtime.queue_ids(self.device, StreamHandle(self.handle)).is_ok() {
            listeners::announce(self.handle, Change::AboutToBeDestroyed);
        }
        CALLBACKS.get().inspect(|callbacks| (callbacks.before_destroy)(self.device, self.handle));
        let error =
            failure(code::STREAM_ABORTED, "the stream was destroyed before its work had run");
        self.discard(&error, Calls::destroy_stream)?;
        let mut table = TABLE.lock();
        table.streams.remove(&self.key());
        table.release_retired(self.runtime);
        Ok(())
    }
}

impl<'a> AclStream<'a> {
    /// Ends the queued work with `call`. The events that it would have recorded get `error`.
    fn discard(
        self,
        error: &RuntimeError,
        call: fn(&(dyn Calls + 'a), DeviceId, StreamHandle) -> Result,
    ) -> Result {
        TABLE.lock().fail_events(self.runtime, self.key(), error);
        call(self.runtime, self.device, StreamHandle(self.handle))?;
        staging::discard(self.runtime, self.device, self.handle)
    }
}
