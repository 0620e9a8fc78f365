//! Lets a process outlive `SIGTERM` for long enough to report the death of another rank.
//!
//! `torchrun` sends the signal to all ranks as soon as one has died. A handler in Python would not
//! do, because it never runs while the main thread is blocked in C.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::{SA_RESETHAND, SA_RESTART, SIG_DFL, SIGTERM, c_int, c_void};

const DELAY_SECONDS: libc::time_t = 2;

/// A timer that sends the signal again. By then its default action is back.
static TIMER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

extern "C" fn on_signal(_: c_int) {
    // SAFETY: zeros are a valid time, and a handler may make both calls.
    unsafe {
        let mut delay: libc::itimerspec = std::mem::zeroed();
        delay.it_value.tv_sec = DELAY_SECONDS;
        // A forked child has the handler, but not the timer.
        if libc::timer_settime(TIMER.load(Relaxed), 0, &delay, null_mut()) != 0 {
            libc::raise(SIGTERM);
        }
    }
}

/// Delays the signal's default action. It does nothing if the signal already has another action.
pub fn delay() {
    // SAFETY: zeros are valid for these structs, and each pointer is valid during its call.
    unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, SIGTERM);
        if libc::sigaction(SIGTERM, null_mut(), &mut action) == 0
            && action.sa_sigaction == SIG_DFL
            && libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, TIMER.as_ptr()) == 0
        {
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = SA_RESETHAND | SA_RESTART;
            libc::sigaction(SIGTERM, &action, null_mut());
        }
    }
}
