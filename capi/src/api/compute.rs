//! Stand-in compute, for our Python package. These calls are in no header, and may change.
//!
//! Host code may run as a stream's next task once `aicpuComputeAwaitIdle` has found the stream idle.
//! Otherwise it queues a task with a ticket, and runs between `aicpuComputeAwaitTurn` and
//! `aicpuComputeFinish`. Each call names its device, since an operator need not use the current one.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use aicpu_host::runtime::{Compute, ComputeCommand, DeviceId, Result};
use aicpu_host::{Wait, foreign};

use super::export::export;
use crate::ffi::{c_slice, c_str, write_out};
use crate::state::streams::resolve;
use crate::state::{mappings, termination};

/// The start and the end of a range of device memory.
type Bounds = [u64; 2];

/// # Safety
/// `name` is a C string, and `ranges` has the reads followed by the writes.
unsafe fn task(name: *const c_char, ranges: *const Bounds, counts: [usize; 2]) -> Result<Compute> {
    // SAFETY: the caller guarantees it.
    let (name, ranges) = unsafe { (c_str(name)?, c_slice(ranges, counts[0] + counts[1])?) };
    let mut reads = Vec::from_iter(ranges.iter().map(|&[start, end]| start..end));
    let writes = reads.split_off(counts[0]);
    Ok(Compute { name: name.into(), reads, writes, ..Compute::default() })
}

export! {
    fn aicpuComputeIsObserved(device: u32, stream: u64, answer: Option<&mut bool>) with runtime => {
        write_out(answer, || resolve(runtime, DeviceId(device), stream)?.compute(ComputeCommand::IsObserved))
    };
    // A negative limit is none.
    fn aicpuComputeAwaitIdle(device: u32, stream: u64, millis: i32, is_idle: Option<&mut bool>) with runtime => {
        let limit = u64::try_from(millis).ok().map(Duration::from_millis);
        write_out(is_idle, || resolve(runtime, DeviceId(device), stream)?.await_idle(limit))
    };
    // The ticket of a task that has run already is 0.
    fn aicpuComputeQueue(device: u32, stream: u64, ticket: u64, name: *const c_char, ranges: *const Bounds, reads: usize, writes: usize) with runtime => {
        let task = Compute { ticket: (ticket != 0).then_some(ticket), ..task(name, ranges, [reads, writes])? };
        let stream = resolve(runtime, DeviceId(device), stream)?;
        stream.submit(|| stream.compute(ComputeCommand::Queue(task)).map(drop))
    };
    fn aicpuComputeAwaitTurn(device: u32, stream: u64, ticket: u64, has_come: Option<&mut bool>) with runtime => {
        write_out(has_come, || resolve(runtime, DeviceId(device), stream)?.compute(ComputeCommand::AwaitTurn(ticket)))
    };
    // `failure` is null if the task has succeeded.
    fn aicpuComputeFinish(device: u32, stream: u64, ticket: u64, failure: *const c_char) with runtime => {
        let command = ComputeCommand::Finish(ticket, c_str(failure).ok().map(String::from));
        resolve(runtime, DeviceId(device), stream)?.compute(command).map(drop)
    };
}

#[unsafe(no_mangle)]
extern "C" fn aicpuComputeEnable() {
    mappings::enable();
}

#[unsafe(no_mangle)]
extern "C" fn aicpuComputeDelayTermination() {
    termination::delay();
}

/// Names the operation that the program `process` waits for this one to call, or returns null.
#[unsafe(no_mangle)]
extern "C" fn aicpuComputeHeldUp(process: u32) -> *const c_char {
    thread_local!(static NAME: RefCell<Option<CString>> = RefCell::default());
    let name =
        |wait: Wait| CString::new(format!("operation {} ({})", wait.sequence, wait.operation));
    NAME.set(foreign::held_up_by_this_process(process).and_then(|wait| name(wait).ok()));
    NAME.with_borrow(|name| name.as_deref().map_or(std::ptr::null(), CStr::as_ptr))
}

/// Returns where the host sees a range of device memory, or null if it does not.
#[unsafe(no_mangle)]
extern "C" fn aicpuComputeAddress(address: u64, bytes: u64) -> *mut u8 {
    mappings::on_host(address, bytes).unwrap_or_default()
}
