//! Streams and events.

use std::ffi::c_char;
use std::time::Duration;

use aicpu_host::runtime::{
    Calls, DeviceId, EventHandle, Result, RuntimeError, Side, StreamHandle, code,
};

use super::export::export;
use crate::abi;
use crate::ffi::{c_str, failure, invalid, write_out};
use crate::state::captures::{self, EVENT_USES, EventUse, require_uncaptured};
use crate::state::streams::listeners::{self, Listener};
use crate::state::streams::{self, AclStream, resolve};
use crate::state::{machine, mappings};

fn new_event(runtime: &dyn Calls, device: DeviceId, flags: u32) -> Result<u64> {
    let timed = flags & abi::EVENT_FOR_TIMING != 0;
    Ok(if timed { runtime.create_timing_event(device) } else { runtime.create_event(device) }?.0)
}

/// Creates an event as the only call does whose events can be captured.
fn new_capturable_event(runtime: &dyn Calls, device: DeviceId, flags: u32) -> Result<u64> {
    let orders = flags & abi::EVENT_FOR_ORDERING != 0;
    let usage = if orders { EventUse::Captured } else { EventUse::Ignored };
    new_event(runtime, device, flags).inspect(|&event| _ = EVENT_USES.lock().insert(event, usage))
}

/// Converts a timeout in milliseconds. A negative one means no limit.
fn timeout(millis: i32) -> Option<Duration> {
    u64::try_from(millis).ok().map(Duration::from_millis)
}

/// To CANN a wait that runs out is an error, and no way to poll: it logs the expiry, stores a message
/// for `aclGetRecentErrMsg`, and may ask the device for a dump of its streams.
fn expired(
    code: i32,
    millis: i32,
    reason: &str,
    device: DeviceId,
    stream: Option<u64>,
) -> RuntimeError {
    // Finding the cause takes a launch, so a wait with no time at all goes without it.
    let callbacks = streams::CALLBACKS.get().filter(|_| millis > 0);
    let cause = callbacks.map(|own| (own.on_expired)(device, stream)).unwrap_or_default();
    failure(code, format!("the wait timed out after {millis} ms: {reason}{cause}"))
}

export! {
    fn aclrtCreateStream(stream: Option<&mut u64>) with runtime, device => write_out(stream, || streams::create(runtime, device, Side::Host));
    fn aclrtCreateStreamWithConfig(stream: Option<&mut u64>, _priority: u32, flags: u32) with runtime, device => {
        let side = if flags == abi::STREAM_DEVICE_ONLY { Side::Device } else { Side::Host };
        write_out(stream, || streams::create(runtime, device, side))
    };
    fn aclrtDestroyStream(handle: u64) with runtime, device => {
        let stream = AclStream { runtime, device, handle };
        require_uncaptured(stream)?;
        stream.wait(None).and(stream.destroy())
    };
    fn aclrtDestroyStreamForce(handle: u64) with runtime, device => {
        let stream = AclStream { runtime, device, handle };
        require_uncaptured(stream).and_then(|()| stream.destroy())
    };
    fn aclrtRegStreamStateCallback(name: *const c_char, listener: Option<Listener>, argument: u64) => listeners::register(c_str(name)?, listener, argument);
    fn aclrtSetStreamFailureMode(stream: u64, mode: u64) with runtime, device => match mode {
        0 | 1 => runtime.queue_ids(device, StreamHandle(resolve(runtime, device, stream)?.handle)).map(drop),
        _ => Err(invalid(format!("{mode} is not a failure mode"))),
    };
    fn aclrtStreamGetId(stream: u64, id: Option<&mut u32>) with runtime, device => write_out(id, || Ok(runtime.queue_ids(device, StreamHandle(stream))?.stream));
    fn rtStreamGetSqid(stream: u64, id: Option<&mut u32>) with runtime, device => write_out(id, || Ok(runtime.queue_ids(device, StreamHandle(stream))?.sq));
    fn rtStreamGetCqid(stream: u64, cq: Option<&mut u32>, logical_cq: Option<&mut u32>) with runtime, device => {
        let ids = runtime.queue_ids(device, StreamHandle(stream))?;
        write_out(cq, || Ok(ids.cq)).and(write_out(logical_cq, || Ok(ids.logical_cq)))
    };
    fn aclrtSynchronizeStream(stream: u64) with runtime, device => resolve(runtime, device, stream)?.synchronize(None).map(drop);
    fn aclrtStreamQuery(stream: u64, busy: Option<&mut u32>) with runtime, device => write_out(busy, || Ok((!resolve(runtime, device, stream)?.query()?).into()));
    fn aclrtSynchronizeStreamWithTimeout(stream: u64, millis: i32) with runtime, device => {
        let drained = resolve(runtime, device, stream)?.synchronize(timeout(millis))?;
        if drained { Ok(()) } else { Err(expired(code::SYNCHRONIZE_TIMED_OUT, millis, "the stream still has work", device, Some(stream))) }
    };
    fn aclrtSynchronizeDeviceWithTimeout(millis: i32) with runtime, device => {
        let drained = streams::wait_for_device(runtime, device, timeout(millis))?;
        if drained { Ok(()) } else { Err(expired(code::SYNCHRONIZE_TIMED_OUT, millis, "the device still has work", device, None)) }
    };
    // A stream's wait for an event has no limit here: it fails when the event's record is discarded.
    fn aclrtSetOpWaitTimeout(_seconds: u32) with _ => Ok(());
    fn aclrtStreamAbort(stream: u64) with runtime, device => resolve(runtime, device, stream)?.abort();
    fn aclrtStreamStop(stream: u64) with runtime, device => runtime.stop_stream(device, StreamHandle(stream));

    fn aclrtCreateEvent(event: Option<&mut u64>) with runtime, device => write_out(event, || new_event(runtime, device, abi::EVENT_FOR_TIMING));
    fn aclrtCreateEventWithFlag(event: Option<&mut u64>, flags: u32) with runtime, device => write_out(event, || new_event(runtime, device, flags));
    fn aclrtCreateEventExWithFlag(event: Option<&mut u64>, flags: u32) with runtime, device => write_out(event, || new_capturable_event(runtime, device, flags));
    fn aclrtEventElapsedTime(millis: Option<&mut f32>, start: u64, end: u64) with runtime, device => {
        write_out(millis, || Ok((runtime.elapsed(device, EventHandle(start), EventHandle(end))?.as_secs_f64() * 1e3) as f32))
    };
    fn aclrtSynchronizeEvent(event: u64) with runtime, device => streams::wait_for_event(runtime, device, event, None).map(drop);
    fn aclrtSynchronizeEventWithTimeout(event: u64, millis: i32) with runtime, device => {
        let reached = streams::wait_for_event(runtime, device, event, timeout(millis))?;
        if reached { Ok(()) } else { Err(expired(code::EVENT_TIMED_OUT, millis, "the event has not been reached", device, None)) }
    };
    fn aclrtQueryEventStatus(event: u64, reached: Option<&mut u32>) with runtime, device => {
        write_out(reached, || match streams::wait_for_event(runtime, device, event, Some(Duration::ZERO)) {
            // `torch_npu`'s watchdog aborts the process if a query fails. The next wait gets the error.
            Err(error) if error.code == code::TASK_FAILED && mappings::is_enabled() => Ok(1),
            status => status.map(u32::from),
        })
    };
    // A wait always refers to the latest record, so there is nothing to reset. This only checks the handle.
    fn aclrtResetEvent(event: u64, _stream: u64) with runtime, device => match runtime.synchronize_event(device, EventHandle(event), Duration::ZERO) {
        Err(error) if error.code != code::EVENT_CAPTURED => Err(error),
        _ => Ok(()),
    };
    fn aclrtDestroyEvent(event: u64) => match machine::runtime() {
        // Python collects its objects after `torch_npu` has called `aclFinalize`, which freed the event.
        Err(error) if error.code == code::NO_CONTEXT && mappings::is_enabled() => Ok(()),
        runtime => streams::destroy_event(&*runtime?, machine::current_device()?, event).map(|()| _ = EVENT_USES.lock().remove(&event)),
    };
    fn aclrtRecordEvent(event: u64, stream: u64) with runtime, device => captures::record_event(resolve(runtime, device, stream)?, event);
    fn aclrtStreamWaitEvent(stream: u64, event: u64) with runtime, device => captures::wait_event(resolve(runtime, device, stream)?, event);
}
