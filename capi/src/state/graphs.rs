//! The program's graphs, and their copies and fills that involve the host.
//!
//! The virtual NPU's streams cannot access host memory, so a graph has a device buffer for each such
//! task. A replay is queued after the copies into those buffers, and before the copies out of them.

use std::collections::BTreeMap;
use std::time::Duration;

use aicpu_host::runtime::{
    Calls, DeviceId, EventHandle, GraphCommand, GraphHandle, Result, StreamTask, code,
};
use parking_lot::Mutex;

use super::captures::{self, Mode};
use super::copies::Location::{self, Device, Host};
use super::streams::AclStream;
use super::{copies, memory};
use crate::ffi::{ensure, failure};

/// How long destroying a graph waits for the copies that follow its last replay.
const COPY_OUT_LIMIT: Duration = Duration::from_secs(1);

/// An `aclrtCallback`.
pub type Callback = extern "C" fn(u64);

#[derive(Default)]
struct Graph {
    buffers: Vec<u64>,
    host_copies: Vec<HostCopy>,
    /// Recorded after the copies to the host that follow a replay, if there are any.
    copied_out: Option<EventHandle>,
    on_destroy: Vec<(Callback, u64)>,
}

#[derive(Clone, Copy)]
struct HostCopy {
    host: u64,
    buffer: u64,
    bytes: usize,
    is_to_host: bool,
}

static GRAPHS: Mutex<BTreeMap<GraphHandle, Graph>> = Mutex::new(BTreeMap::new());

fn with<T>(graph: GraphHandle, action: impl FnOnce(&mut Graph) -> Result<T>) -> Result<T> {
    let unknown = || Err(failure(code::BAD_HANDLE, "the handle names no graph"));
    GRAPHS.lock().get_mut(&graph).map_or_else(unknown, action)
}

/// Forgets every graph, and calls the functions that wait for their end.
pub fn clear() {
    let all = std::mem::take(&mut *GRAPHS.lock());
    all.into_values().flat_map(|graph| graph.on_destroy).for_each(|(call, with)| call(with));
    captures::clear();
}

pub fn begin(stream: AclStream, mode: Mode) -> Result {
    captures::begin(stream, mode).map(|graph| _ = GRAPHS.lock().insert(graph, Graph::default()))
}

pub fn end(stream: AclStream) -> Result<GraphHandle> {
    let (AclStream { runtime, device, .. }, graph) = (stream, captures::graph_of(stream)?);
    captures::end(stream).inspect_err(|_| {
        let gone = graph.filter(|&graph| runtime.graph_status(device, graph) == Ok(false));
        gone.inspect(|&graph| _ = release(runtime, device, graph));
    })
}

pub fn destroy(runtime: &dyn Calls, device: DeviceId, graph: GraphHandle) -> Result {
    runtime.graph_command(device, GraphCommand::Destroy(graph))?;
    release(runtime, device, graph)
}

fn release(runtime: &dyn Calls, device: DeviceId, graph: GraphHandle) -> Result {
    let Graph { buffers, on_destroy, copied_out, .. } =
        GRAPHS.lock().remove(&graph).unwrap_or_default();
    on_destroy.into_iter().for_each(|(call, argument)| call(argument));
    if let Some(event) = copied_out {
        // The record is lost if its stream has been aborted, and then so are the copies.
        _ = runtime.synchronize_event(device, event, COPY_OUT_LIMIT);
        runtime.destroy_event(device, event)?;
    }
    buffers.into_iter().try_for_each(|buffer| runtime.free(device, buffer))
}

pub fn register(graph: GraphHandle, callback: Callback, argument: u64) -> Result {
    with(graph, |Graph { on_destroy, .. }| {
        let is_new = on_destroy.iter().all(|&(known, _)| !std::ptr::fn_addr_eq(known, callback));
        ensure!(is_new, "the graph has this callback already");
        on_destroy.push((callback, argument));
        Ok(())
    })
}

pub fn unregister(graph: GraphHandle, callback: Callback) -> Result {
    with(graph, |Graph { on_destroy, .. }| {
        let removed =
            on_destroy.extract_if(.., |(known, _)| std::ptr::fn_addr_eq(*known, callback));
        ensure!(removed.count() > 0, "the graph does not have this callback");
        Ok(())
    })
}

/// Queues a replay.
///
/// # Safety
/// The host memory that the graph copies stays valid until the stream has been waited for.
pub unsafe fn replay(stream: AclStream, graph: GraphHandle) -> Result {
    let AclStream { runtime, device, handle } = stream;
    captures::require_uncaptured(stream)?;
    let (all, copied_out) = with(graph, |own| Ok((own.host_copies.clone(), own.copied_out)))?;
    let is_live = all.iter().all(|copy| memory::is_on_host(copy.host));
    ensure!(is_live, "the graph copies host memory that has been freed");
    let queue = |to_host| {
        all.iter().filter(|copy| copy.is_to_host == to_host).try_for_each(|copy| {
            let (host, buffer) = (Host(copy.host), Device(device, copy.buffer));
            let ends = if to_host { (host, buffer) } else { (buffer, host) };
            // SAFETY: the caller guarantees it.
            unsafe { copies::copy_async(stream, ends, copy.bytes) }
        })
    };
    queue(false)?;
    stream.submit(|| {
        runtime.graph_command(device, GraphCommand::Replay { graph, stream: handle }).map(drop)
    })?;
    queue(true)?;
    copied_out.map_or(Ok(()), |event| stream.enqueue(StreamTask::RecordEvent(event)))
}

fn add_buffer(stream: AclStream, graph: GraphHandle, bytes: usize) -> Result<u64> {
    let buffer = stream.runtime.allocate(stream.device, bytes as u64)?;
    with(graph, |own| {
        own.buffers.push(buffer);
        Ok(buffer)
    })
}

fn enqueue_copy(stream: AclStream, destination: u64, source: u64, bytes: usize) -> Result {
    stream.enqueue(StreamTask::Copy { destination, source, bytes: bytes as u64, reduce: None })
}

/// Like [`copies::copy_async`], with the rules of captures.
///
/// # Safety
/// As for that function.
pub unsafe fn copy_async(stream: AclStream, ends: (Location, Location), bytes: usize) -> Result {
    let (host, on_device, is_to_host) = match ends {
        (Host(host), Device(_, other)) => (host, other, true),
        (Device(_, other), Host(host)) => (host, other, false),
        // SAFETY: the caller guarantees it.
        _ => return unsafe { copies::copy_async(stream, ends, bytes) },
    };
    let is_pinned = memory::is_on_host(host);
    let Some(graph) = captures::graph_of(stream)? else {
        // CANN makes a copy of pageable memory a blocking one.
        if !is_pinned {
            captures::allow_blocking(stream.device, code::CAPTURE_MODE_ASYNC)?;
        }
        // SAFETY: the caller guarantees it.
        return unsafe { copies::copy_async(stream, ends, bytes) };
    };
    ensure!(is_pinned, "a captured copy needs host memory from aclrtMallocHost");
    let writes_source = |earlier: &HostCopy| {
        let overlaps =
            earlier.host < host + bytes as u64 && host < earlier.host + earlier.bytes as u64;
        overlaps && earlier.is_to_host && !is_to_host
    };
    if with(graph, |own| Ok(own.host_copies.iter().any(writes_source)))? {
        let reason = "on the virtual NPU a graph cannot read host memory that it has written";
        return Err(failure(code::UNSUPPORTED, reason));
    }
    let buffer = add_buffer(stream, graph, bytes)?;
    let [to, from] = if is_to_host { [buffer, on_device] } else { [on_device, buffer] };
    enqueue_copy(stream, to, from, bytes)?;
    with(graph, |own| {
        if is_to_host && own.copied_out.is_none() {
            own.copied_out = Some(stream.runtime.create_event(stream.device)?);
        }
        own.host_copies.push(HostCopy { host, buffer, bytes, is_to_host });
        Ok(())
    })
}

/// Like [`copies::fill_async`], on a stream that may be being captured.
///
/// # Safety
/// As for that function.
pub unsafe fn fill_async(stream: AclStream, to: Location, value: u8, bytes: usize) -> Result {
    match (captures::graph_of(stream)?, to) {
        (Some(graph), Device(_, to @ 1..)) if bytes > 0 => {
            let buffer = add_buffer(stream, graph, bytes)?;
            stream.runtime.fill(stream.device, buffer, value, bytes as u64)?;
            enqueue_copy(stream, to, buffer, bytes)
        }
        // SAFETY: the caller guarantees it.
        _ => unsafe { copies::fill_async(stream, to, value, bytes) },
    }
}
