//! Checked access to a C caller's pointers. A null pointer fails with `HCCL_E_PTR`, and `what`
//! names the argument in the message.

use std::ffi::{CStr, c_char};

use super::result::{Code, Result};
use crate::ensure;

/// A communicator, as C callers hold it.
pub type HcclComm = u64;

pub fn non_null<T>(what: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Code::Ptr.because(format!("{what} is null")))
}

/// Borrows a C array.
///
/// # Safety
/// `first` is null, or points to `count` items that live for `'a`.
pub unsafe fn c_slice<'a, T>(what: &str, first: *const T, count: usize) -> Result<&'a [T]> {
    ensure!(!first.is_null(), Ptr, "{what} is null");
    // SAFETY: the caller guarantees it.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// Borrows a C string.
///
/// # Safety
/// `pointer` is null, or points to a C string that lives for `'a`.
pub unsafe fn c_str<'a>(what: &str, pointer: *const c_char) -> Result<&'a CStr> {
    ensure!(!pointer.is_null(), Ptr, "{what} is null");
    // SAFETY: the caller guarantees it.
    Ok(unsafe { CStr::from_ptr(pointer) })
}
