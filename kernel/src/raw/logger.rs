//! The `defmt` logger. It collects each frame, and appends it to the log of the running launch.

use super::worker::with_running;

/// It is not installed in a host program that uses a kernel crate only for its argument types.
#[cfg_attr(any(test, feature = "std", feature = "linked"), defmt::global_logger)]
#[allow(dead_code)]
struct Logger;

#[cfg(any(test, feature = "std"))]
defmt::timestamp!("");

// SAFETY: each worker has a frame of its own, so frames never interleave.
#[allow(dead_code)]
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
