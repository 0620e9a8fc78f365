//! Checked access to a C caller's pointers. A null pointer fails with `HCCL_E_PTR`, and `what`
//! names the argument in the message.

use std::ffi::{CStr, c_char};

use aicpu_shared::launch::Range;

use super::result::{Code, Result, ensure};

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

/// Stores the result of `value` in an output argument. On failure the argument is not changed.
pub fn write_out<T>(output: Option<&mut T>, value: impl FnOnce() -> Result<T>) -> Result {
    let output = non_null("an output pointer", output)?;
    value().map(|value| *output = value)
}

/// Like [`write_out`], for an output array.
///
/// # Safety
/// `first` is null, or has room for all the items that `values` returns.
pub unsafe fn write_out_array<T>(first: *mut T, values: impl FnOnce() -> Result<Vec<T>>) -> Result {
    ensure!(!first.is_null(), Ptr, "the output array is null");
    for (index, value) in values()?.into_iter().enumerate() {
        // SAFETY: the caller guarantees it.
        unsafe { first.add(index).write(value) };
    }
    Ok(())
}

/// Like [`write_out`], for a buffer's address and size.
pub fn write_out_range(
    address: Option<&mut u64>,
    size: Option<&mut u64>,
    range: impl FnOnce() -> Result<Range>,
) -> Result {
    let address = non_null("the output for the address", address)?;
    let size = non_null("the output for the size", size)?;
    range().map(|range| (*address, *size) = (range.address, range.len))
}
