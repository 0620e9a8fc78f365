//! Finds the definition of a function that the preloaded library hides.
//!
//! `RTLD_NEXT` would search only the libraries after this one, and none that was opened locally.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

const PRELOADED: &[u8] = b"/libaicpu_prove.so";
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

/// The start of `dl_phdr_info`.
#[repr(C)]
struct Object {
    _base: usize,
    path: *const c_char,
}

/// `Dl_info`.
#[repr(C)]
struct Symbol {
    path: *const c_char,
    _rest: [usize; 3],
}

type Visit = unsafe extern "C" fn(&Object, usize, &mut Vec<CString>) -> c_int;

unsafe extern "C" {
    #[allow(improper_ctypes, reason = "the list is only passed back to `visit`")]
    fn dl_iterate_phdr(visit: Visit, paths: &mut Vec<CString>) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(address: *const c_void, symbol: &mut Symbol) -> c_int;
}

unsafe extern "C" fn add_path(object: &Object, _: usize, paths: &mut Vec<CString>) -> c_int {
    // SAFETY: the loader passes a string.
    paths.push(unsafe { CStr::from_ptr(object.path) }.into());
    0
}

/// Returns the address of `name` in the first other library that defines it, in the order in which
/// they were loaded. The libraries that it has looked at are never unloaded.
pub fn hidden_definition(name: &str) -> Option<usize> {
    let (name, mut paths) = (CString::new(name).ok()?, Vec::new());
    // SAFETY: `add_path` has the callback's signature.
    unsafe { dl_iterate_phdr(add_path, &mut paths) };
    paths.retain(|path| !path.is_empty() && !path.to_bytes().ends_with(PRELOADED));
    paths.into_iter().find_map(|path| {
        let mut symbol = Symbol { path: null(), _rest: [0; 3] };
        // SAFETY: the arguments are strings, and `dladdr` sets the path if it succeeds.
        unsafe {
            let library = dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
            let found = if library.is_null() { null_mut() } else { dlsym(library, name.as_ptr()) };
            // `dlsym` also searches the library's dependencies.
            (dladdr(found, &mut symbol) != 0 && CStr::from_ptr(symbol.path) == &*path)
                .then(|| found.addr())
        }
    })
}
