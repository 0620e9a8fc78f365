//! Allocates, copies, fills and reduces memory.

use aicpu_host::runtime::{StreamTask, code};

use super::export::export;
use crate::abi;
use crate::ffi::{check_fits, ensure, invalid, write_out};
use crate::state::captures::allow_blocking;
use crate::state::copies::{Location, copy, fill};
use crate::state::graphs::{copy_async, fill_async};
use crate::state::memory::{self, DEVICE_BYTES};
use crate::state::streams::resolve;

/// The number of values of `aclrtMemAttr`.
const MEMORY_KINDS: u32 = 18;

export! {
    fn aclrtMalloc(address: Option<&mut u64>, bytes: u64, policy: u32) with runtime, device => write_out(address, || memory::allocate(runtime, device, bytes, policy));
    fn aclrtMallocAlign32(address: Option<&mut u64>, bytes: u64, policy: u32) with runtime, device => write_out(address, || memory::allocate(runtime, device, bytes, policy));
    fn aclrtFree(address: u64) with runtime, device => memory::free(runtime, device, address);
    fn aclrtMallocHost(address: Option<&mut u64>, bytes: usize) with _ => write_out(address, || memory::allocate_host(bytes));
    fn aclrtFreeHost(address: u64) with runtime => memory::free_host(runtime, address);
    fn aclrtGetMemInfo(kind: u32, free: Option<&mut u64>, total: Option<&mut u64>) with _, device => {
        ensure!(kind < MEMORY_KINDS, "{kind} is not an aclrtMemAttr");
        write_out(free, || Ok(DEVICE_BYTES - memory::allocated_bytes(device))).and(write_out(total, || Ok(DEVICE_BYTES)))
    };

    fn aclrtMemcpy(to: u64, capacity: usize, from: u64, count: usize, kind: u32) with runtime, device => {
        check_fits(count, capacity)?;
        allow_blocking(device, code::CAPTURE_MODE)?;
        if count == 0 { Ok(()) } else { copy(runtime, Location::of_copy(device, to, from, kind)?, count) }
    };
    fn aclrtMemcpyAsync(to: u64, capacity: usize, from: u64, count: usize, kind: u32, stream: u64) with runtime, device => {
        check_fits(count, capacity)?;
        if count == 0 { Ok(()) } else { copy_async(resolve(runtime, device, stream)?, Location::of_copy(device, to, from, kind)?, count) }
    };
    fn aclrtMemset(to: u64, capacity: usize, value: i32, count: usize) with runtime, device => {
        check_fits(count, capacity)?;
        allow_blocking(device, code::CAPTURE_MODE)?;
        fill(runtime, Location::of_fill(device, to), value as u8, count)
    };
    fn aclrtMemsetAsync(to: u64, capacity: usize, value: i32, count: usize, stream: u64) with runtime, device => {
        check_fits(count, capacity)?;
        fill_async(resolve(runtime, device, stream)?, Location::of_fill(device, to), value as u8, count)
    };
    fn aclrtReduceAsync(destination: u64, source: u64, bytes: u64, kind: u32, data_type: u32, stream: u64, _reserved: u64) with runtime, device => {
        let opcode = abi::reduction(kind, data_type).ok_or_else(|| invalid("no such reduction"))?;
        resolve(runtime, device, stream)?.enqueue(StreamTask::Copy { destination, source, bytes, reduce: Some(opcode) })
    };
}
