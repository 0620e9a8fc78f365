//! What our Python package needs in order to call a library's functions with tensors.
//!
//! A C caller only promises that its buffers are long enough. Python describes each tensor before
//! the call, so that a wrong one is an exception.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CString, c_char};

use aicpu_host::DataType;

use crate::adopted::release;
use crate::ensure;
use crate::ffi::{HcclComm, Result, keep_reports, run_call, take_reports};

/// A buffer argument of the next call.
#[derive(Clone, Copy)]
#[repr(C)]
struct Tensor {
    len: u64,
    /// An `HcclDataType`.
    data_type: u32,
}

/// The table that a library exports as `aicpu_python_v1`. Its layout is fixed under that name.
#[repr(C)]
pub struct Interface {
    header: *const u8,
    header_bytes: usize,
    /// Describes the buffers of this thread's next call, in order.
    begin: unsafe extern "C" fn(*const Tensor, usize),
    /// Follows that call, and returns what it has reported.
    end: extern "C" fn() -> *const c_char,
    /// Takes the place of the library's `HcclCommDestroy`, which `torch_npu` does not reach.
    release: extern "C" fn(HcclComm) -> u32,
}

// SAFETY: `header` points to constant text.
unsafe impl Sync for Interface {}

thread_local! {
    static TENSORS: RefCell<VecDeque<Tensor>> = RefCell::default();
    /// Owns the string that `end` returns.
    static REASON: RefCell<CString> = RefCell::default();
}

impl Interface {
    pub const fn new(header: &'static [u8]) -> Self {
        Self {
            header: header.as_ptr(),
            header_bytes: header.len(),
            begin,
            end,
            release: on_destroy,
        }
    }
}

/// # Safety
/// `first` points to `count` tensors.
unsafe extern "C" fn begin(first: *const Tensor, count: usize) {
    // SAFETY: the caller guarantees it.
    TENSORS.set(unsafe { std::slice::from_raw_parts(first, count) }.to_vec().into());
    keep_reports();
}

extern "C" fn end() -> *const c_char {
    TENSORS.take();
    REASON.set(CString::new(take_reports().replace('\0', "")).unwrap_or_default());
    REASON.with_borrow(|reason| reason.as_ptr())
}

extern "C" fn on_destroy(comm: HcclComm) -> u32 {
    run_call("HcclCommDestroy", || release(comm))
}

/// Compares the call's next buffer argument with its tensor, if the caller has described one.
pub fn check_next(name: &str, len: u64, data_type: DataType) -> Result {
    let Some(tensor) = TENSORS.with_borrow_mut(VecDeque::pop_front) else { return Ok(()) };
    let is_same_type = tensor.data_type == u32::from(data_type as u8);
    ensure!(is_same_type, Para, "the tensor `{name}` must have elements of {data_type}");
    ensure!(
        tensor.len >= len,
        Para,
        "the tensor `{name}` needs {len} elements, and has {}",
        tensor.len
    );
    Ok(())
}
