//! Resets the statics of a user's kernel library after a panic.
//!
//! A panic skips destructors. Safe code may rely on one to take a reference to its stack back out
//! of a static, as scoped borrows and pinned list nodes do. A kernel has no heap, so statics are
//! the only place where such a reference can outlive its frame. The panic handler therefore keeps
//! the frames until no other launch is in the user's code, and then puts every static back to its
//! initial value, as if the process had aborted and started again.

use spin::{Once, RwLock};

use super::platform::Deadline;
use crate::Timeout;

// The linker script defines these.
unsafe extern "C" {
    static mut __aicpu_data_start: u8;
    static mut __aicpu_data_end: u8;
    static mut __aicpu_bss_start: u8;
    static mut __aicpu_bss_end: u8;
    static mut __aicpu_initial_data: u8;
}

/// Each launch that is in the user's code is a reader, and a reset is the writer.
#[unsafe(link_section = ".aicpu_state")]
static IN_USE: RwLock<()> = RwLock::new(());
#[unsafe(link_section = ".aicpu_state")]
static DATA_SAVED: Once = Once::new();

/// The start and the size of `.data`.
fn data() -> (*mut u8, usize) {
    let start = &raw mut __aicpu_data_start;
    (start, (&raw mut __aicpu_data_end).addr() - start.addr())
}

/// Runs the user's code. If that panics, the handler must call [`reset`].
pub fn using(user_code: impl FnOnce()) {
    DATA_SAVED.call_once(|| {
        let (start, len) = data();
        // SAFETY: no user's code has run yet, and the linker script leaves this much room.
        unsafe { start.copy_to_nonoverlapping(&raw mut __aicpu_initial_data, len) };
    });
    let _reader = IN_USE.read();
    user_code();
}

/// Waits until no launch is in the user's code, and resets the statics.
///
/// The wait needs no deadline of its own: each wait of the other launches has one.
///
/// # Safety
/// The caller is inside [`using`], and never returns to it or to the user's code.
pub unsafe fn reset() {
    // SAFETY: the caller's read guard will never be dropped.
    unsafe { IN_USE.force_read_decrement() };
    let _writer = loop {
        match IN_USE.try_write() {
            Some(writer) => break writer,
            None => Deadline::after(Timeout::Never).relax(),
        }
    };
    let ((data, len), bss) = (data(), &raw mut __aicpu_bss_start);
    // SAFETY: only the user's code uses these sections, and none of it is running.
    unsafe {
        data.copy_from_nonoverlapping(&raw const __aicpu_initial_data, len);
        bss.write_bytes(0, (&raw mut __aicpu_bss_end).addr() - bss.addr());
    }
}
