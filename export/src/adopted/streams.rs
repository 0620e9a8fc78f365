//! The wrappers of the program's streams, through which the watchdog polls their work.

use std::collections::BTreeMap;

use aicpu_host::foreign::{self, StreamOwner};
use aicpu_host::runtime::StreamHandle;
use aicpu_host::{Device, Error, Stream};
use parking_lot::Mutex;

use super::vendor::SavedContext;
use crate::ensure;
use crate::ffi::{Result, report, run_call};

/// The `aclrtStreamState` of a stream that is about to be destroyed.
const BEFORE_DESTROY: i32 = 2;

static WRAPPERS: Mutex<BTreeMap<u64, Stream>> = Mutex::new(BTreeMap::new());

/// Prints why the work on a stream of this device is discarded.
struct Reporter(u32);

impl StreamOwner for Reporter {
    fn announce_failure(&self, error: &Error) {
        report(&format!("a stream of device {}", self.0), &error.to_string());
    }

    fn announce_failed_graph(&self, error: &Error) {
        report(&format!("a graph of device {}", self.0), &error.to_string());
    }
}

/// Returns the wrapper of an `aclrtStream` of `device`, and creates it on first use.
///
/// # Safety
/// The stream is the program's, and [`on_state`] is registered with the runtime.
pub unsafe fn wrap(device: &Device, handle: u64) -> Result<Stream> {
    let (own, known) = (device.ordinal(), WRAPPERS.lock().get(&handle).cloned());
    if let Some(known) = known {
        ensure!(
            known.device().ordinal() == own,
            Para,
            "{handle:#x} is not a stream of device {own}"
        );
        return Ok(known);
    }
    // SAFETY: the caller guarantees it.
    let new = unsafe { foreign::stream(Box::new(Reporter(own)), device, StreamHandle(handle)) }?;
    Ok(WRAPPERS.lock().entry(handle).or_insert(new).clone())
}

/// Drops the wrappers that would keep a device open after its last communicator has gone.
pub fn release_all_of(ordinal: u32) {
    let is_on_device = |_: &u64, stream: &mut Stream| stream.device().ordinal() == ordinal;
    let released = Vec::from_iter(WRAPPERS.lock().extract_if(.., is_on_device));
    released.into_iter().for_each(|(_, stream)| foreign::abandon(&stream));
}

/// The callback for `aclrtRegStreamStateCallback`.
pub extern "C" fn on_state(handle: u64, state: i32, _: usize) {
    run_call("aclrtDestroyStream", || {
        let wrapper = (state == BEFORE_DESTROY).then(|| WRAPPERS.lock().remove(&handle)).flatten();
        if let Some(stream) = wrapper {
            let _context = SavedContext::new();
            // CANN calls this before it waits for the stream's work, so a correct program may still
            // have some. A failure has been printed by the `Reporter`.
            _ = stream.synchronize();
            foreign::abandon(&stream);
            drop(stream);
        }
        Ok(())
    });
}
