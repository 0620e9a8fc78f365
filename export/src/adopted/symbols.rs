//! Finds functions in the libraries that the program has loaded. Nothing here loads one, so we
//! always use the same CANN as the program.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::{self, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::NonNull;

use libc::{Dl_info, RTLD_LAZY, RTLD_NEXT, RTLD_NODELETE, RTLD_NOLOAD};

use crate::ffi::{Code, Result};

/// Where the vendor's functions are. Older versions of CANN lack `libacl_rt.so`.
const LIBRARIES: [&CStr; 4] = [c"libhccl.so", c"libhcomm.so", c"libacl_rt.so", c"libascendcl.so"];

/// A function in another library.
#[derive(Clone, Copy)]
pub struct Symbol(NonNull<c_void>);

impl Symbol {
    /// Finds `name` in CANN's libraries, even if the program has opened them privately.
    pub fn of_vendor(name: &CStr) -> Result<Self> {
        let find = |library: &CStr| Self::find(keep_loaded(library)?.as_ptr(), name);
        LIBRARIES.into_iter().find_map(find).ok_or_else(|| {
            let name = name.to_string_lossy();
            Code::NotSupport.because(format!("no other library of this process has {name}"))
        })
    }

    /// Finds the function that the program would have called if this library did not have `name`.
    pub fn next(name: &CStr) -> Result<Self> {
        Self::find(RTLD_NEXT, name).map_or_else(|| Self::of_vendor(name), Ok)
    }

    fn find(library: *mut c_void, name: &CStr) -> Option<Self> {
        // SAFETY: the handle is an open library's, or a pseudo-handle.
        let found = NonNull::new(unsafe { libc::dlsym(library, name.as_ptr()) })?;
        // This library may itself be `libhccl.so`.
        let base = |info: Dl_info| info.dli_fbase;
        (library_at(found.as_ptr()).map(base) != own_library().map(base)).then_some(Self(found))
    }

    /// # Safety
    /// `F` is the type of a pointer to this function.
    pub unsafe fn cast<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<Self>()) };
        // SAFETY: the caller guarantees it.
        unsafe { mem::transmute_copy(&self.0) }
    }

    /// The file that defines the function.
    pub fn file(self) -> Option<PathBuf> {
        // SAFETY: `dladdr` has set it to a string.
        let path = unsafe { CStr::from_ptr(library_at(self.0.as_ptr())?.dli_fname) };
        std::fs::canonicalize(OsStr::from_bytes(path.to_bytes())).ok()
    }
}

/// Stops `dlclose` from unloading this library, which has threads and callbacks. It returns a name
/// that no other library of the process has.
pub fn pin_own_library() -> String {
    // SAFETY: `dladdr` has set it to a string.
    own_library().and_then(|own| keep_loaded(unsafe { CStr::from_ptr(own.dli_fname) }));
    format!("aicpu_{:p}", own_library as *const c_void)
}

/// Returns a library's handle if it is loaded, and never closes it.
fn keep_loaded(library: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: with these flags, no library's initialisers run.
    NonNull::new(unsafe { libc::dlopen(library.as_ptr(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) })
}

fn own_library() -> Option<Dl_info> {
    library_at(own_library as *const c_void)
}

fn library_at(address: *const c_void) -> Option<Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` accepts any address, and fills `info` if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}
