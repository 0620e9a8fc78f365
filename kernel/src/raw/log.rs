//! `defmt` frames, from a logger that gets no context to the log of the launch that wrote them.

use aicpu_shared::control::layout;
use aicpu_shared::status::{LOG_RECORDS, LogCursor, LogRecord};

use super::context::Context;
use super::{platform, slot};

/// Starts a frame.
pub fn begin() {
    slot::with_own(|slot, _| slot.frame.try_lock()?.replace(heapless::Vec::new()).map(drop));
}

/// Adds to the frame.
pub fn write(bytes: &[u8]) {
    slot::with_own(|slot, _| {
        let mut frame = slot.frame.try_lock()?;
        frame.take_if(|frame| bytes.iter().any(|&byte| frame.push(byte).is_err())).map(drop)
    });
}

/// Appends the frame to the log.
pub fn end() {
    slot::with_own(|slot, context| append(context, &slot.frame.try_lock()?.take()?));
}

fn append(context: &Context, frame: &[u8]) -> Option<()> {
    let mut record = LogRecord { time: platform::now(), len: frame.len() as u8, frame: [0; _] };
    record.frame.iter_mut().zip(frame).for_each(|(to, from)| *to = *from);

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
