//! The wrappers of the program's streams, through which the watchdog polls their work.
//!
//! The program waits for its streams and destroys them through the runtime, without us. The
//! embedding library reports what we need to know of that through the `on_` functions.

use std::collections::BTreeMap;

use aicpu_host::foreign::{self, StreamOwner};
use aicpu_host::runtime::{DeviceId, RuntimeError, StreamHandle, code};
use aicpu_host::{Device, Error, Stream};
use parking_lot::Mutex;

use crate::ffi::{Result, ensure};
use crate::platform::platform;

static WRAPPERS: Mutex<BTreeMap<(DeviceId, u64), Stream>> = Mutex::new(BTreeMap::new());

/// Tells the user why the work on one stream is discarded.
struct Reporter(DeviceId, u64);

impl StreamOwner for Reporter {
    fn announce_failure(&self, error: &Error) {
        let Self(device, handle) = *self;
        let code = match error {
            Error::Suspended { .. } => code::STREAM_ABORTED,
            _ => code::TASK_FAILED,
        };
        // A status code cannot carry a diagnosis, so it is printed.
        (platform().report)(&format!("a stream of device {}", device.0), &error.to_string());
        (platform().explain_failure)(device, handle, Some(RuntimeError::new("", code, error)));
    }

    fn announce_failed_graph(&self, error: &Error) {
        (platform().report)(&format!("a graph of device {}", self.0.0), &error.to_string());
    }

    fn withdraw_failure(&self) {
        (platform().explain_failure)(self.0, self.1, None);
    }
}

/// Returns the wrapper of an `aclrtStream` of `device`, and creates it on first use.
pub fn wrap(device: &Device, handle: u64) -> Result<Stream> {
    ensure!(handle != 0, Ptr, "the stream is null");
    let id = DeviceId(device.ordinal());
    if let Some(known) = wrapper(id, handle) {
        return Ok(known);
    }
    let is_stream = (platform().is_host_stream)(id, handle);
    ensure!(is_stream, Para, "{handle:#x} is not a stream of device {}", id.0);
    let reporter = Box::new(Reporter(id, handle));
    // SAFETY: it is the program's stream, and the platform calls us before it discards its work.
    let new = unsafe { foreign::stream(reporter, device, StreamHandle(handle)) }?;
    Ok(WRAPPERS.lock().entry((id, handle)).or_insert(new).clone())
}

fn wrapper(device: DeviceId, handle: u64) -> Option<Stream> {
    WRAPPERS.lock().get(&(device, handle)).cloned()
}

/// A wait for the stream is about to return `error`. If a task of a communicator has failed, this
/// diagnoses that at once. CANN reports such an error to `aclrtSetExceptionInfoCallback`.
pub fn on_stream_error(device: DeviceId, handle: u64, error: RuntimeError) {
    let runtime = (platform().runtime)().ok();
    if let Some(cause) = runtime.and_then(|own| foreign::explain_replay(&own, device, &error)) {
        (platform().explain_failure)(
            device,
            handle,
            Some(RuntimeError::new("", error.code, cause)),
        );
    }
    wrapper(device, handle).inspect(|stream| foreign::on_failed_wait(stream, error));
}

/// A wait for a stream, or for an event if there is no `handle`, has run out. This returns what the
/// communicators are waiting for, as text to append to the wait's message.
pub fn on_wait_expired(device: DeviceId, handle: Option<u64>) -> String {
    let own = foreign::explain_delay(handle.and_then(|own| wrapper(device, own)).as_slice());
    if !own.is_empty() {
        return format!("; {}", own.join("\n"));
    }
    // Frameworks give communicators a stream of their own, and wait for it through an event.
    let all = WRAPPERS.lock().clone().into_iter();
    let on_device = Vec::from_iter(all.filter(|(key, _)| key.0 == device).map(|(_, own)| own));
    match foreign::explain_delay(&on_device) {
        others if others.is_empty() => String::new(),
        others => format!("; on this device, {}", others.join("\n")),
    }
}

/// The program is about to abort the stream. CANN has no callback for that, and without one the
/// watchdog notices the abort only if it has polled the work before.
pub fn on_stream_abort(device: DeviceId, handle: u64) {
    wrapper(device, handle).inspect(foreign::abandon);
}

/// The program is about to destroy the stream. CANN reports that to `aclrtRegStreamStateCallback`.
pub fn on_stream_destroy(device: DeviceId, handle: u64) {
    let wrapper = WRAPPERS.lock().remove(&(device, handle));
    wrapper.inspect(foreign::abandon);
}
