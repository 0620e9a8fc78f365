//! Tracks queued copies to and from host memory, which the virtual NPU's streams cannot access.
//!
//! Each such copy goes through a temporary device buffer. Data for the device is read from the host
//! when the copy is queued. Data for the host is written by the first wait that finds the copy done.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use aicpu_host::runtime::{Calls, DeviceId, EventHandle, Result};
use parking_lot::Mutex;

pub struct StagedCopy {
    pub device: DeviceId,
    pub stream: u64,
    /// The address of the temporary device buffer.
    pub buffer: u64,
    /// The event that the stream records after the copy.
    pub done: EventHandle,
    /// The host addresses that receive the buffer. It is empty for a copy to the device.
    pub host: Range<u64>,
}

/// The copies that have not been completed, oldest first.
static PENDING: Mutex<Vec<StagedCopy>> = Mutex::new(Vec::new());

impl StagedCopy {
    /// Hands a queued copy over to [`complete_finished`].
    ///
    /// # Safety
    /// The addresses in `host` stay writable until the copy is completed or discarded.
    pub unsafe fn track(self) {
        PENDING.lock().push(self);
    }

    pub fn release(&self, runtime: &dyn Calls) -> Result {
        runtime.destroy_event(self.device, self.done).and(runtime.free(self.device, self.buffer))
    }
}

/// Whether a queued copy will still write to any of these host addresses.
pub fn will_write(range: Range<u64>) -> bool {
    let overlaps = |to: &Range<u64>| to.start.max(range.start) < to.end.min(range.end);
    PENDING.lock().iter().any(|copy| overlaps(&copy.host))
}

/// Completes the copies that have run: it writes their data to the host and frees their buffers.
pub fn complete_finished(runtime: &dyn Calls) -> Result {
    complete_some(runtime, |_| true)
}

/// Like [`complete_finished`], for one stream. A host that queues many copies uses this, or the
/// virtual NPU would take its queries for a wait by the hosts of the other streams.
pub fn complete_on(runtime: &dyn Calls, device: DeviceId, stream: u64) -> Result {
    complete_some(runtime, |copy| (copy.device, copy.stream) == (device, stream))
}

fn complete_some(runtime: &dyn Calls, is_wanted: impl Fn(&StagedCopy) -> bool) -> Result {
    // Holding the lock keeps another thread's wait from returning before its bytes are written.
    let mut pending = PENDING.lock();
    let (mut busy_streams, mut outcome) = (BTreeSet::new(), Ok(()));
    pending.retain(|copy| {
        let StagedCopy { device, stream, buffer, done, host: Range { start, end } } = *copy;
        if !is_wanted(copy)
            || busy_streams.contains(&stream)
            || runtime.synchronize_event(device, done, Duration::ZERO) != Ok(true)
        {
            busy_streams.insert(stream);
            return true;
        }
        if start < end {
            // SAFETY: the caller of `track` guarantees it.
            let to = unsafe { std::slice::from_raw_parts_mut(start as _, (end - start) as usize) };
            outcome = outcome.clone().and(runtime.download(device, buffer, to));
        }
        outcome = outcome.clone().and(copy.release(runtime));
        false
    });
    outcome
}

/// Drops the copies of a stream whose remaining work has been discarded.
pub fn discard(runtime: &dyn Calls, device: DeviceId, stream: u64) -> Result {
    complete_finished(runtime)?;
    let on_stream = |copy: &mut StagedCopy| (copy.device, copy.stream) == (device, stream);
    PENDING.lock().extract_if(.., on_stream).try_for_each(|copy| copy.release(runtime))
}

pub fn clear() {
    PENDING.lock().clear();
}
