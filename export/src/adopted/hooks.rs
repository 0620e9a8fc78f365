//! The functions of `libhcomm` that a library exports too, in order to learn of their calls. Each
//! does our part, and calls the function that it hides.

use std::ffi::CStr;

use aicpu_host::{Error, foreign};

use super::communicators;
use super::library::Library;
use super::symbols::Symbol;
use super::vendor::SavedContext;
use crate::ffi::{Code, HcclComm, Result, run_call};
use crate::standard::group;

/// Runs `body` with the function that `name` hides. It returns our failure's code, or else the
/// status that `body` returns.
///
/// # Safety
/// `F` is the type of a pointer to that function.
pub unsafe fn with_next<F: Copy>(name: &CStr, body: impl FnOnce(F) -> Result<u32>) -> u32 {
    let mut status = 0;
    let own = run_call(&name.to_string_lossy(), || {
        // SAFETY: the caller guarantees it.
        body(unsafe { Symbol::next(name)?.cast() }).map(|theirs| status = theirs)
    });
    if own == 0 { status } else { own }
}

/// # Safety
/// As for `HcclCommDestroy`.
pub unsafe fn destroy(comm: HcclComm) -> u32 {
    // SAFETY: that is the function's type, and the caller guarantees the rest.
    unsafe {
        with_next(c"HcclCommDestroy", |next: unsafe extern "C" fn(HcclComm) -> u32| {
            communicators::release(comm).map(|()| next(comm))
        })
    }
}

/// Adds our operations' failures to those that the vendor knows of.
///
/// # Safety
/// As for `HcclGetCommAsyncError`.
pub unsafe fn async_error(comm: HcclComm, result: *mut u32) -> u32 {
    const NAME: &CStr = c"HcclGetCommAsyncError";
    // SAFETY: that is the function's type, and the caller guarantees the rest.
    unsafe {
        with_next(NAME, |next: unsafe extern "C" fn(HcclComm, *mut u32) -> u32| {
            let status = next(comm, result);
            if let Some(result) = result.as_mut().filter(|result| status == 0 && **result == 0)
                && let Some(adopted) = communicators::get(comm)
                && let _context = SavedContext::new()
                && let Err(error @ Error::Failed(_)) = foreign::poll(&adopted)
            {
                *result = Code::Remote.because(error).report(&NAME.to_string_lossy());
            }
            Ok(status)
        })
    }
}

pub fn start_group() -> u32 {
    // SAFETY: that is the function's type.
    unsafe {
        with_next(c"HcclGroupStart", |next: extern "C" fn() -> u32| {
            let status = next();
            if status == 0 {
                group::start();
            }
            Ok(status)
        })
    }
}

/// The vendor's group ends first, so that our messages are queued outside it.
///
/// # Safety
/// As for `HcclGroupEnd`.
pub unsafe fn end_group(library: &Library) -> u32 {
    // SAFETY: that is the function's type, and the caller guarantees the rest.
    unsafe {
        with_next(c"HcclGroupEnd", |next: unsafe extern "C" fn() -> u32| {
            let status = next();
            if group::is_open() {
                let _context = SavedContext::new();
                group::end(library)?;
            }
            Ok(status)
        })
    }
}

/// Exports the functions that every library on the vendor's communicators needs.
#[doc(hidden)]
#[macro_export]
macro_rules! export_hooks {
    () => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn HcclCommDestroy(comm: u64) -> u32 {
            // SAFETY: the C caller keeps to HCCL's interface.
            unsafe { $crate::adopted::hooks::destroy(comm) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn HcclGetCommAsyncError(comm: u64, result: *mut u32) -> u32 {
            // SAFETY: the C caller keeps to HCCL's interface.
            unsafe { $crate::adopted::hooks::async_error(comm, result) }
        }
    };
}

/// Makes the calling crate a `libhccl.so` that runs the standard operators with this kernel.
/// `aicpu package --hccl` builds such a crate.
#[doc(hidden)]
#[macro_export]
macro_rules! export_hccl {
    ($kernel:expr) => {
        static LIBRARY: $crate::adopted::Library = $crate::adopted::Library { kernel: || $kernel };

        $crate::export_hooks!();
        ::aicpu_export::export_collectives!("", &LIBRARY);
        ::aicpu_export::export_extensions!("", &LIBRARY);
        ::aicpu_export::export_messages!("", &LIBRARY);

        #[unsafe(no_mangle)]
        extern "C" fn HcclGroupStart() -> u32 {
            $crate::adopted::hooks::start_group()
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn HcclGroupEnd() -> u32 {
            // SAFETY: the C caller keeps to HCCL's interface.
            unsafe { $crate::adopted::hooks::end_group(&LIBRARY) }
        }
    };
}
