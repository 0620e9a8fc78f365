//! `defmt` frames, from a logger that gets no context to the log of the launch that wrote them.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use aicpu_shared::control::layout;
use aicpu_shared::status::{LOG_FRAME_BYTES, LOG_RECORDS, LogCursor, LogRecord};
use spin::mutex::SpinMutex;

use super::context::Context;
use super::platform::{self, pthread_self};

/// What a worker's current launch logs to. `frame` is `None` between frames and after an overflow.
struct Slot {
    worker: AtomicUsize,
    context: AtomicPtr<Context>,
    frame: SpinMutex<Option<heapless::Vec<u8, LOG_FRAME_BYTES>>>,
}

/// More than any device has AICPU cores.
static SLOTS: [Slot; 32] = [const {
    Slot {
        worker: AtomicUsize::new(0),
        context: AtomicPtr::new(ptr::null_mut()),
        frame: SpinMutex::new(None),
    }
}; _];

/// Runs a launch with its logs going to `context`.
#[inline(always)]
pub(crate) fn scope<T>(context: &Context, launch: impl FnOnce() -> T) -> T {
    let worker = pthread_self();
    let slot =
        SLOTS.iter().find(|slot| slot.worker.compare_exchange(0, worker, Acquire, Relaxed).is_ok());
    if let Some(slot) = slot {
        slot.context.store(ptr::from_ref(context).cast_mut(), Relaxed);
    }
    let result = launch();
    if let Some(slot) = slot {
        slot.worker.store(0, Release);
    }
    result
}

fn own_slot() -> Option<&'static Slot> {
    let worker = pthread_self();
    SLOTS.iter().find(|slot| slot.worker.load(Relaxed) == worker)
}

/// Starts a frame.
pub fn begin() {
    if let Some(mut frame) = own_slot().and_then(|slot| slot.frame.try_lock()) {
        *frame = Some(heapless::Vec::new());
    }
}

/// Adds to the frame.
pub fn write(bytes: &[u8]) {
    if let Some(mut frame) = own_slot().and_then(|slot| slot.frame.try_lock()) {
        frame.take_if(|frame| bytes.iter().any(|&byte| frame.push(byte).is_err()));
    }
}

/// Appends the frame to the log.
pub fn end() -> Option<()> {
    let slot = own_slot()?;
    let frame = slot.frame.try_lock()?.take()?;
    // SAFETY: this worker is inside `scope`, which borrows the context.
    let context = unsafe { slot.context.load(Relaxed).as_ref() }?;
    let mut record = LogRecord { time: platform::now(), len: frame.len() as u8, frame: [0; _] };
    record.frame.iter_mut().zip(&frame).for_each(|(to, from)| *to = *from);

    // A holder only copies one record. A log line is not worth waiting longer for.
    let mut written = (0..10_000).find_map(|_| context.log.try_lock())?;
    let index = *written % LOG_RECORDS as u64;
    let offset =
        layout::LOG + size_of::<LogCursor>() as u64 + index * size_of::<LogRecord>() as u64;
    context.shared_memory().publish(offset, record).ok()?;
    *written += 1;
    publish_cursor(context, *written)
}

pub(crate) fn publish_cursor(context: &Context, written: u64) -> Option<()> {
    context
        .shared_memory()
        .publish(layout::LOG, LogCursor { written, defmt_start: defmt_start() })
        .ok()
}

#[cfg(not(any(test, feature = "std")))]
fn defmt_start() -> u64 {
    unsafe extern "C" {
        /// From the linker script.
        static __DEFMT_MARKER_START: u8;
    }
    &raw const __DEFMT_MARKER_START as u64
}

#[cfg(any(test, feature = "std"))]
fn defmt_start() -> u64 {
    0
}
