//! The `defmt` logger. It collects each frame, and appends it to the log of the running launch.

use super::worker::with_running;

#[defmt::global_logger]
struct Logger;

#[cfg(any(test, feature = "std"))]
defmt::timestamp!("");

// SAFETY: each worker has a frame of its own, so frames never interleave.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        with_running(|running, _| running.frame.try_lock()?.replace(Default::default()).map(drop));
    }

    /// A frame that overflows is dropped.
    unsafe fn write(bytes: &[u8]) {
        with_running(|running, _| {
            let mut frame = running.frame.try_lock()?;
            frame.take_if(|frame| bytes.iter().any(|&byte| frame.push(byte).is_err())).map(drop)
        });
    }

    unsafe fn release() {
        with_running(|running, log| log.append(&running.frame.try_lock()?.take()?));
    }

    unsafe fn flush() {}
}
