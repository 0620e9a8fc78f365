//! Checked access to a C caller's pointers.

use std::ffi::{CStr, c_char};

use aicpu_host::runtime::Result;

use super::error::{ensure, invalid};

/// Stores the result of `value` in an output argument. On failure the argument is not changed.
pub fn write_out<T>(output: Option<&mut T>, value: impl FnOnce() -> Result<T>) -> Result {
    let output = output.ok_or_else(|| invalid("an output pointer is null"))?;
    value().map(|value| *output = value)
}

/// Checks that `count` bytes fit in a destination of `capacity` bytes.
pub fn check_fits(count: usize, capacity: usize) -> Result {
    ensure!(count <= capacity, "{count} bytes do not fit in {capacity}");
    Ok(())
}

/// Borrows a C array.
///
/// # Safety
/// `first` is null, or points to `count` items that live for `'a`.
pub unsafe fn c_slice<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    ensure!(!first.is_null(), "a pointer is null");
    // SAFETY: the caller guarantees it.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// Borrows a C string, which must be UTF-8.
///
/// # Safety
/// `pointer` is null, or points to a C string that lives for `'a`.
pub unsafe fn c_str<'a>(pointer: *const c_char) -> Result<&'a str> {
    ensure!(!pointer.is_null(), "a string is null");
    // SAFETY: the caller guarantees it.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(invalid)
}
