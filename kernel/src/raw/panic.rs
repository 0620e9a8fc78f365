//! Catches a panic in a user's kernel.
//!
//! There is no unwinder, so the handler drops the stack frames between itself and [`catch`], as
//! `longjmp` would. Their destructors never run, and `statics` says why that is sound.

use core::arch::naked_asm;
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::layout;
use aicpu_shared::status::{PanicNote, SourceLine};

use super::statics;
use super::worker::{NO_SLOT, with_running};
use crate::Result;

/// Runs `body`, and returns `None` if it panics. In that case it first calls `on_panic`, and may
/// then have to wait for other launches.
pub fn catch<T>(body: impl Fn() -> T, on_panic: &dyn Fn()) -> Result<Option<T>> {
    extern "C" fn run(body: &mut Body) {
        body();
    }
    let outcome = with_running(|running, _| {
        let mut result = None;
        let mut body: Body = &mut || statics::using(|| result = Some(body()));
        running.on_panic.store((&raw const on_panic).cast_mut().cast(), Relaxed);
        running.panicking.store(false, Relaxed);
        // SAFETY: the slot is this worker's, and forgets the stack pointer right after the call.
        unsafe { call(&mut body, run, running.catch_stack.as_ptr()) };
        running.catch_stack.store(0, Relaxed);
        Some(result)
    });
    outcome.ok_or(NO_SLOT)
}

/// The panic handler of a user's kernel library.
#[cfg_attr(not(any(test, feature = "std")), panic_handler)]
#[allow(dead_code)]
fn handle_panic(info: &PanicInfo) -> ! {
    with_running::<()>(|running, log| {
        let stack = Some(running.catch_stack.load(Relaxed)).filter(|&stack| stack != 0)?;
        if !running.panicking.swap(true, Relaxed) {
            let mut note = PanicNote { place: SourceLine::new(info.location()), message: [0; _] };
            // Formatting may panic again, so the location is published first.
            let _ = log.memory.publish(layout::PANIC, note);
            let _ = write!(Truncating(note.message.iter_mut()), "{}", info.message());
            let _ = log.memory.publish(layout::PANIC, note);
        }
        // SAFETY: this worker is still inside the `call` that stored both pointers, and inside
        // `using`, which it leaves by this jump.
        unsafe {
            (*running.on_panic.load(Relaxed))();
            statics::reset();
            return_to(stack)
        }
    });
    // Only our own code runs outside `catch`, and the standard kernel's link check shows that it
    // has no panic.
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
        "jmp {return_to}",
        return_to = sym return_to,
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
        "b {return_to}",
        return_to = sym return_to,
    );
}

/// Returns from the [`call`] that stored `stack`.
#[unsafe(naked)]
unsafe extern "C" fn return_to(stack: usize) -> ! {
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
