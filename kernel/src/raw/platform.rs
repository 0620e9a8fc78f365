//! The clock, barriers, and the symbols that a device may or may not have.

use core::sync::atomic::AtomicUsize;

use aicpu_shared::Timeout;
use aicpu_shared::driver::{MapRequest, ResourceKey};
use aicpu_shared::hooks::{Access, Label};
use aicpu_shared::status::SourceLine;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Weak imports. Only the virtual NPU has the first five, and A5 or old drivers lack the rest.
#[repr(C)]
pub struct Optional {
    pub clock: Option<extern "C" fn() -> u64>,
    pub relax: Option<extern "C" fn(deadline: u64)>,
    /// Returns 1 to end a loop of loads that would otherwise never end.
    pub memory: Option<extern "C" fn(&Access) -> u32>,
    pub source: Option<extern "C" fn(slot: u64, &SourceLine)>,
    pub label: Option<extern "C" fn(&Label)>,
    pub restore: Option<extern "C" fn(&mut ResourceKey) -> i32>,
    pub check: Option<extern "C" fn(&mut ResourceKey) -> i32>,
    pub info_get: Option<extern "C" fn(&mut ResourceKey, u32, &mut u64) -> i32>,
    pub map: Option<extern "C" fn(u32, &mut MapRequest, &mut u64, &mut u32) -> i32>,
}

#[cfg(not(any(test, feature = "std")))]
mod linked {
    // Stable Rust has no weak imports, but the assembler can fill a table with them.
    core::arch::global_asm!(
        ".pushsection .data.rel.ro.optional_imports, \"aw\"",
        ".balign 8",
        ".globl optional_imports",
        ".hidden optional_imports",
        "optional_imports:",
        ".irp name, aicpuHookClock, aicpuHookRelax, aicpuHookMemory, aicpuHookSource, aicpuHookLabel, halResourceIdRestore, halResourceIdCheck, halResourceIdInfoGet, halResAddrMap",
        ".weak \\name",
        ".quad \\name",
        ".endr",
        ".popsection",
    );

    unsafe extern "C" {
        #[link_name = "optional_imports"]
        pub safe static OPTIONAL: super::Optional;
        /// The linker script defines this.
        pub static __DEFMT_MARKER_START: u8;
    }
}
#[cfg(not(any(test, feature = "std")))]
pub use linked::OPTIONAL;

#[cfg(any(test, feature = "std"))]
pub static OPTIONAL: Optional = Optional {
    clock: Some(super::mock::clock),
    relax: Some(super::mock::relax),
    memory: Some(super::mock::memory),
    source: None,
    label: None,
    restore: None,
    map: None,
    check: Some(super::mock::check),
    info_get: Some(super::mock::info_get),
};

/// The address at which the `.defmt` section was loaded. Message ids are relative to it.
pub fn defmt_start() -> u64 {
    #[cfg(not(any(test, feature = "std")))]
    return &raw const linked::__DEFMT_MARKER_START as u64;
    #[cfg(any(test, feature = "std"))]
    0
}

/// Identifies the calling OS thread, as `pthread_self` does but without a call. It is a multiple of
/// 8.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps it there for every thread.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

/// `compare_exchange_weak` with acquire ordering, which returns `from` if it succeeds.
///
/// On aarch64 the compiler's version calls a function that chooses between two instruction sets, and
/// so makes its caller save registers.
#[inline(always)]
#[cfg(target_arch = "aarch64")]
pub fn try_exchange(word: &AtomicUsize, from: usize, to: usize) -> Option<usize> {
    let failed: usize;
    // SAFETY: these are atomic accesses to an atomic word.
    unsafe {
        core::arch::asm!(
            "ldaxr {failed}, [{word}]",
            "eor {failed}, {failed}, {from}",
            "cbnz {failed}, 2f",
            "stxr {failed:w}, {to}, [{word}]",
            "2:",
            word = in(reg) word.as_ptr(),
            from = in(reg) from,
            to = in(reg) to,
            failed = out(reg) failed,
            options(nostack, preserves_flags),
        );
    }
    (failed == 0).then_some(from)
}

#[inline(always)]
#[cfg(not(target_arch = "aarch64"))]
pub fn try_exchange(word: &AtomicUsize, from: usize, to: usize) -> Option<usize> {
    use core::sync::atomic::Ordering::{Acquire, Relaxed};
    word.compare_exchange_weak(from, to, Acquire, Relaxed).ok()
}

/// A line of a kernel's source. Only a traced build knows any.
pub type Line = Option<&'static core::panic::Location<'static>>;

/// The line that called the outermost `track_caller` function.
#[inline(always)]
#[cfg_attr(feature = "traced", track_caller)]
pub fn caller() -> Line {
    if cfg!(feature = "traced") { Some(core::panic::Location::caller()) } else { None }
}

/// Nanoseconds since some fixed moment.
pub fn now() -> u64 {
    OPTIONAL.clock.map_or_else(hardware_clock, |clock| clock())
}

#[cfg(target_arch = "aarch64")]
fn hardware_clock() -> u64 {
    let (ticks, frequency): (u64, u64);
    // SAFETY: Linux lets user code read both registers.
    unsafe {
        core::arch::asm!("mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) ticks, out(reg) frequency, options(nomem, nostack));
    }
    let frequency = core::num::NonZeroU64::new(frequency).unwrap_or(core::num::NonZeroU64::MIN);
    ticks / frequency * NANOS_PER_SECOND + ticks % frequency * NANOS_PER_SECOND / frequency
}

/// No device has this architecture. Counting cycles keeps deadlines finite when the virtual NPU's
/// clock is absent.
#[cfg(target_arch = "x86_64")]
fn hardware_clock() -> u64 {
    // SAFETY: Linux lets user code read the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// A moment on the device's clock, or never.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(u64);

impl Deadline {
    pub fn after(timeout: Timeout) -> Self {
        Self::since(now(), timeout)
    }

    pub fn since(start: u64, timeout: Timeout) -> Self {
        let nanos = timeout.duration().map_or(u64::MAX, |limit| limit.as_secs() * NANOS_PER_SECOND);
        Self(start.saturating_add(nanos))
    }

    pub fn passed(self) -> bool {
        now() >= self.0
    }

    /// Pauses for one iteration of a spin loop that ends by this deadline.
    pub fn relax(self) {
        match OPTIONAL.relax {
            Some(relax) => relax(self.0),
            None => core::hint::spin_loop(),
        }
    }
}

/// Makes earlier stores visible to the task scheduler.
#[inline(always)]
pub fn store_barrier() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier changes no state.
    unsafe {
        core::arch::asm!("dsb st", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
}
