//! Storage for each worker, the OS thread that runs a launch. The logger and the panic handler are
//! passed no context, so they find it here.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use aicpu_shared::status::LOG_FRAME_BYTES;
use spin::mutex::SpinMutex;

use super::log::Log;
use super::slot::Slot;
use crate::Fault;

/// The slots in a table, which is more than any device has AICPU cores.
pub const SLOT_COUNT: usize = 32;
/// The fault of a worker that found every slot taken.
pub const NO_SLOT: Fault = Fault::NoLaunchSlot { slots: SLOT_COUNT as u64 };

/// What the logger and the panic handler know of the launch that a worker is running.
#[cfg_attr(not(feature = "catch-panics"), allow(dead_code))]
pub struct Running {
    log: AtomicPtr<Log>,
    /// The log frame being written. It is `None` between frames and after an overflow.
    pub frame: SpinMutex<Option<heapless::Vec<u8, LOG_FRAME_BYTES>>>,
    /// The stack pointer that a panic returns to while a user's function runs, or 0.
    pub catch_stack: AtomicUsize,
    /// What the panic handler calls before it returns there.
    pub on_panic: AtomicPtr<&'static dyn Fn()>,
    /// Set during a panic: formatting its message runs the user's code, which may panic again.
    pub panicking: AtomicBool,
}

// The section keeps a panic from resetting it; see `statics`.
#[cfg_attr(feature = "catch-panics", unsafe(link_section = ".aicpu_state"))]
static RUNNING: [Slot<Running>; SLOT_COUNT] = [const {
    Slot::new(Running {
        log: AtomicPtr::new(ptr::null_mut()),
        frame: SpinMutex::new(None),
        catch_stack: AtomicUsize::new(0),
        on_panic: AtomicPtr::new(ptr::null_mut()),
        panicking: AtomicBool::new(false),
    })
}; _];

/// Runs `launch` with its messages going to `log`. If no slot is free, they are dropped.
#[inline(always)]
pub fn with_log<T>(log: &Log, launch: impl FnOnce() -> T) -> T {
    let slot = Slot::claim(&RUNNING);
    slot.inspect(|slot| slot.value.log.store(ptr::from_ref(log).cast_mut(), Relaxed));
    let result = launch();
    slot.map(Slot::release);
    result
}

/// Runs `action` on the state and the log of this worker's launch, if it has one.
#[allow(dead_code, reason = "a host build has no logger")]
pub fn with_running<T>(action: impl FnOnce(&Running, &Log) -> Option<T>) -> Option<T> {
    let running = &Slot::own(&RUNNING)?.value;
    // SAFETY: this worker is inside `with_log`, which borrows the log.
    action(running, unsafe { running.log.load(Relaxed).as_ref() }?)
}

/// Whether another worker is running a launch of the communicator that has `log`.
pub fn is_used_elsewhere(log: &Log) -> bool {
    RUNNING.iter().any(|slot| slot.is_anothers() && ptr::eq(slot.value.log.load(Relaxed), log))
}
