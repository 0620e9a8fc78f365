//! Queued copies to and from host memory, which the virtual NPU's streams cannot reach.
//!
//! Each goes through a device buffer of its own. What the host sends is read when the copy is
//! queued, and what it receives is written by the first wait that finds the copy done.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use aicpu_host::runtime::{Calls, DeviceId, EventHandle, Result, StreamTask};
use parking_lot::Mutex;

use crate::streams::Queue;

struct Staged {
    device: DeviceId,
    stream: u64,
    buffer: u64,
    /// Recorded after the copy.
    done: EventHandle,
    /// The host addresses that the buffer goes to, if any.
    destination: Range<u64>,
}

/// The oldest first.
static STAGED: Mutex<Vec<Staged>> = Mutex::new(Vec::new());

impl Staged {
    fn release(&self, runtime: &dyn Calls) -> Result {
        runtime.destroy_event(self.device, self.done).and(runtime.free(self.device, self.buffer))
    }
}

/// Queues a copy to `destination` on the device, of what `fill` puts in a buffer there.
pub fn send(
    queue: Queue,
    destination: u64,
    bytes: u64,
    fill: impl FnOnce(u64) -> Result,
) -> Result {
    stage(queue, bytes, 0..0, |source| {
        fill(source).map(|()| StreamTask::Copy { destination, source, bytes, reduce: None })
    })
}

/// # Safety
/// The host's `bytes` at `to` can be written until a wait has seen the copy finish.
pub unsafe fn receive(queue: Queue, to: u64, source: u64, bytes: u64) -> Result {
    stage(queue, bytes, to..to + bytes, |destination| {
        Ok(StreamTask::Copy { destination, source, bytes, reduce: None })
    })
}

fn stage(
    queue: Queue,
    bytes: u64,
    destination: Range<u64>,
    copy: impl FnOnce(u64) -> Result<StreamTask<'static>>,
) -> Result {
    let Queue { runtime, device, handle: stream } = queue;
    settle(runtime)?;
    let done = runtime.create_event(device)?;
    let buffer =
        runtime.allocate(device, bytes).inspect_err(|_| _ = runtime.destroy_event(device, done))?;
    let staged = Staged { device, stream, buffer, done, destination };
    copy(buffer)
        .and_then(|copy| queue.enqueue(copy))
        .and_then(|()| queue.enqueue(StreamTask::RecordEvent(done)))
        .inspect_err(|_| _ = staged.release(runtime))?;
    STAGED.lock().push(staged);
    Ok(())
}

/// Whether a queued copy has yet to write any of these host addresses.
pub fn will_write(range: Range<u64>) -> bool {
    let overlaps = |to: &Range<u64>| to.start.max(range.start) < to.end.min(range.end);
    STAGED.lock().iter().any(|staged| overlaps(&staged.destination))
}

/// Finishes the copies that have run.
pub fn settle(runtime: &dyn Calls) -> Result {
    // The lock keeps another thread's wait from returning before its bytes are written.
    let mut all = STAGED.lock();
    let (mut busy, mut outcome) = (BTreeSet::new(), Ok(()));
    all.retain(|staged| {
        let Staged { device, stream, buffer, done, destination: Range { start, end } } = *staged;
        if busy.contains(&stream)
            || runtime.synchronize_event(device, done, Duration::ZERO) != Ok(true)
        {
            busy.insert(stream);
            return true;
        }
        if start < end {
            // SAFETY: the promise of `receive`'s caller.
            let to =
                unsafe { std::slice::from_raw_parts_mut(start as *mut u8, (end - start) as usize) };
            outcome = outcome.clone().and(runtime.download(device, buffer, to));
        }
        outcome = outcome.clone().and(staged.release(runtime));
        false
    });
    outcome
}

/// Drops the copies that a stream will now never run.
pub fn discard(queue: Queue) -> Result {
    settle(queue.runtime)?;
    let mut all = STAGED.lock();
    all.extract_if(.., |staged| (staged.device, staged.stream) == (queue.device, queue.handle))
        .try_for_each(|staged| staged.release(queue.runtime))
}

pub fn forget() {
    STAGED.lock().clear();
}
