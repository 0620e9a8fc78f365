//! Taking a panic in a user's kernel back to its launch.
//!
//! There is no unwinder, so the handler drops the frames between itself and [`guarded`], as
//! `longjmp` would. Their destructors never run: `guarded` undoes what this crate's would have.

use core::arch::naked_asm;
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use aicpu_shared::control::layout;
use aicpu_shared::status::{PanicNote, SourceLine};

use super::slot::{self, SLOT_COUNT};
use crate::{Fault, Launch, Result};

pub struct Landing {
    /// The stack pointer inside [`call`], or 0.
    stack: AtomicUsize,
    /// Formatting the message runs the user's code, which may panic again.
    panicking: AtomicBool,
}

impl Landing {
    pub const fn new() -> Self {
        Self { stack: AtomicUsize::new(0), panicking: AtomicBool::new(false) }
    }
}

/// Runs `kernel`, and gives its panic as a fault.
pub fn guarded(launch: &Launch, kernel: fn(&Launch) -> Result) -> Result {
    extern "C" fn run(body: &mut &mut dyn FnMut()) {
        body();
    }
    let outcome = slot::with_own(|slot, context| {
        let mut result = None;
        slot.landing.panicking.store(false, Relaxed);
        // SAFETY: the slot is this worker's, and forgets the stack pointer right after the call.
        unsafe {
            let mut body: &mut dyn FnMut() = &mut || result = Some(kernel(launch));
            call(&mut body, run, slot.landing.stack.as_ptr());
        }
        slot.landing.stack.store(0, Relaxed);
        Some(result.unwrap_or_else(|| {
            launch.forget_callbacks();
            context.stalled.store(false, Relaxed);
            // SAFETY: only a launch takes this lock, and this one holds the communicator's.
            unsafe { context.cache.force_unlock() };
            Err(Fault::Panic {})
        }))
    });
    outcome.unwrap_or(Err(Fault::NoLaunchSlot { slots: SLOT_COUNT as u64 }))
}

/// The panic handler of a user's kernel library.
pub fn handle(info: &PanicInfo) -> ! {
    slot::with_own::<()>(|slot, context| {
        let stack = Some(slot.landing.stack.load(Relaxed)).filter(|&stack| stack != 0)?;
        if !slot.landing.panicking.swap(true, Relaxed) {
            let mut note = PanicNote { place: SourceLine::new(info.location()), message: [0; _] };
            // The place is worth having even if the message never comes.
            let _ = context.shared_memory().publish(layout::PANIC, note);
            let _ = write!(Truncating(note.message.iter_mut()), "{}", info.message());
            let _ = context.shared_memory().publish(layout::PANIC, note);
        }
        // SAFETY: this worker is still inside the `call` that stored the pointer.
        unsafe { land(stack) }
    });
    // Only our own code runs unguarded, and the standard kernel's link shows that it has no panic.
    loop {
        core::hint::spin_loop();
    }
}

struct Truncating<'a>(core::slice::IterMut<'a, u8>);

impl Write for Truncating<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().try_for_each(|byte| self.0.next().map(|place| *place = byte).ok_or(fmt::Error))
    }
}

type Body<'a> = &'a mut dyn FnMut();

/// Saves the registers that a callee must keep, stores the stack pointer, and calls `run(body)`.
#[unsafe(naked)]
unsafe extern "C" fn call(body: &mut Body, run: extern "C" fn(&mut Body), stack: *mut usize) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15; push rax",
        "mov [rdx], rsp",
        "call rsi",
        "mov rdi, rsp",
        "jmp {land}",
        land = sym land,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-160]!",
        "stp x19, x20, [sp, #16]; stp x21, x22, [sp, #32]; stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]; stp x27, x28, [sp, #80]",
        "stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]",
        "stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]",
        "mov x3, sp",
        "str x3, [x2]",
        "blr x1",
        "mov x0, sp",
        "b {land}",
        land = sym land,
    );
}

/// Returns from the [`call`] that stored `stack`.
#[unsafe(naked)]
unsafe extern "C" fn land(stack: usize) -> ! {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "mov rsp, rdi",
        "pop rax; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret"
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "mov sp, x0",
        "ldp x19, x20, [sp, #16]; ldp x21, x22, [sp, #32]; ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]; ldp x27, x28, [sp, #80]",
        "ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]",
        "ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]",
        "ldp x29, x30, [sp], #160",
        "ret",
    );
}
