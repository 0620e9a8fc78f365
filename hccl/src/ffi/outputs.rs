//! Stores results in a C caller's output arguments. A null one fails with `HCCL_E_PTR`.

use aicpu_export::ensure;
use aicpu_export::ffi::{Result, non_null};
use aicpu_shared::launch::Range;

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
