//! The program's open captures, and what CANN forbids while there are any.
//!
//! The virtual NPU records the tasks. The rules here need what only this library knows: the calling
//! thread, the default stream, and how an event was created.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::thread::{self, ThreadId};

use aicpu_host::runtime::{
    DeviceId, EventHandle, GraphCommand, GraphHandle, Result, StreamHandle, StreamTask, code,
};
use parking_lot::Mutex;

use super::streams::AclStream;
use crate::ffi::{failure, invalid};

/// An `aclmdlRICaptureMode`, which says whose blocking copies a capture forbids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

/// What becomes of an event's record in a capture.
#[derive(Clone, Copy)]
pub enum EventUse {
    /// It is from `aclrtCreateEventExWithFlag`, with `ACL_EVENT_SYNC`.
    Captured,
    /// It is from that call, without that flag.
    Ignored,
}

struct Open {
    graph: GraphHandle,
    mode: Mode,
    thread: ThreadId,
    /// The events that it has a record of.
    events: BTreeSet<u64>,
}

/// By the device and the stream on which each began.
static OPEN: Mutex<BTreeMap<(DeviceId, u64), Open>> = Mutex::new(BTreeMap::new());
/// A capture refuses the events that are not here.
pub static EVENT_USES: Mutex<BTreeMap<u64, EventUse>> = Mutex::new(BTreeMap::new());

thread_local! {
    pub static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
}

impl Mode {
    pub fn from_c(mode: u32) -> Result<Self> {
        let found = [Self::Global, Self::ThreadLocal, Self::Relaxed].get(mode as usize).copied();
        found.ok_or_else(|| invalid(format!("{mode} is not an aclmdlRICaptureMode")))
    }
}

pub fn clear() {
    OPEN.lock().clear();
    EVENT_USES.lock().clear();
}

pub fn begin(stream: AclStream, mode: Mode) -> Result<GraphHandle> {
    let AclStream { runtime, device, handle } = stream;
    if stream.is_default() {
        return Err(failure(code::UNSUPPORTED, "the default stream cannot be captured"));
    }
    let graph = runtime.graph_command(device, GraphCommand::Begin { stream: handle })?;
    let open = Open { graph, mode, thread: thread::current().id(), events: BTreeSet::new() };
    OPEN.lock().insert((device, handle), open);
    Ok(graph)
}

/// Ends a capture. Unless the stream is the wrong one, an error ends it too, and leaves no graph.
pub fn end(AclStream { runtime, device, handle }: AclStream) -> Result<GraphHandle> {
    let ended = runtime.graph_command(device, GraphCommand::End { stream: handle });
    let open = OPEN.lock().remove(&(device, handle));
    if open.is_some_and(|it| it.mode != Mode::Relaxed && it.thread != thread::current().id()) {
        ended.iter().for_each(|&it| _ = runtime.graph_command(device, GraphCommand::Destroy(it)));
        let reason = "only the thread that began a capture may end it, unless it is relaxed";
        return Err(failure(code::CAPTURE_THREAD, reason));
    }
    ended
}

/// The graph that a stream is being captured into.
pub fn graph_of(stream: AclStream) -> Result<Option<GraphHandle>> {
    if OPEN.lock().is_empty() {
        return Ok(None);
    }
    Ok(stream.runtime.capture_of(stream.device, StreamHandle(stream.handle))?.map(|it| it.graph))
}

pub fn require_uncaptured(stream: AclStream) -> Result {
    let refusal = |_| Err(failure(code::STREAM_CAPTURED, "the stream is being captured"));
    graph_of(stream)?.map_or(Ok(()), refusal)
}

/// Refuses a blocking copy or fill with `status` if a capture forbids it to this thread.
pub fn allow_blocking(device: DeviceId, status: i32) -> Result {
    let (own_mode, own_thread) = (THREAD_MODE.get(), thread::current().id());
    let forbids = |(&(on, _), open): (&(DeviceId, u64), &Open)| match (own_mode, open.mode) {
        _ if on != device => false,
        (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
        (Mode::Global, Mode::Global) => true,
        _ => open.thread == own_thread,
    };
    if OPEN.lock().iter().any(forbids) {
        let reason = "a stream is being captured, and this thread's capture mode is not relaxed";
        return Err(failure(status, reason));
    }
    Ok(())
}

/// The capture that a task on `event` belongs to: that of its stream, or else that of the event.
fn graph_for(stream: AclStream, event: u64) -> Result<Option<GraphHandle>> {
    let of_event = OPEN.lock().values().find(|it| it.events.contains(&event)).map(|it| it.graph);
    let Some(graph) = graph_of(stream)?.or(of_event) else { return Ok(None) };
    if !EVENT_USES.lock().contains_key(&event) {
        let reason = "a capture takes only events from aclrtCreateEventExWithFlag";
        return Err(failure(code::UNSUPPORTED, reason));
    }
    if stream.is_default() {
        return Err(failure(code::CAPTURE_IMPLICIT, "the default stream cannot join a capture"));
    }
    Ok(Some(graph))
}

pub fn record_event(stream: AclStream, event: u64) -> Result {
    let Some(graph) = graph_for(stream, event)? else { return stream.record_event(event) };
    if let Some(EventUse::Ignored) = EVENT_USES.lock().get(&event) {
        return Ok(());
    }
    stream.enqueue(StreamTask::RecordEvent(EventHandle(event)))?;
    let mut open = OPEN.lock();
    open.values_mut().filter(|it| it.graph == graph).for_each(|it| _ = it.events.insert(event));
    Ok(())
}

pub fn wait_event(stream: AclStream, event: u64) -> Result {
    match graph_for(stream, event)? {
        Some(_) => stream.enqueue(StreamTask::WaitEvent(EventHandle(event))),
        None => stream.wait_event(event),
    }
}
