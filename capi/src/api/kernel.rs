//! Loads and launches AICPU kernels.

use std::cell::RefCell;
use std::ffi::c_char;

use aicpu_host::runtime::{Calls, DeviceId, Result, StreamTask};
use aicpu_shared::Timeout;

use super::export::export;
use crate::abi::{self, LaunchAttribute, List, LoadOption};
use crate::ffi::{c_slice, c_str, check_fits, ensure, write_out};
use crate::state::{binaries, images::Image, streams::resolve};

/// The timeout of a launch that does not set one.
const DEFAULT_LAUNCH_SECONDS: u32 = 1091;

thread_local! {
    /// The arguments of the next launch. Every `aclrtArgsHandle` of a thread refers to this buffer.
    static ARGUMENTS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Borrows a list of options. A null list is empty.
///
/// # Safety
/// The list's pointer is null, or points to as many attributes as it says.
unsafe fn attributes<T>(list: Option<&List<T>>) -> Result<&[T]> {
    // SAFETY: the caller guarantees it.
    list.map_or(Ok(&[]), |list| unsafe { c_slice(list.items, list.len) })
}

/// The limit is the process's, so a program may set it before it has chosen a device.
fn set_watchdog(runtime: &dyn Calls, seconds: u32) -> Result {
    let any = DeviceId(0);
    runtime.open_device(any)?;
    runtime.set_kernel_watchdog(any, seconds).and(runtime.close_device(any))
}

export! {
    fn aclrtBinaryLoadFromFile(path: *const c_char, options: Option<&List<LoadOption>>, binary: Option<&mut u64>) with runtime, device => {
        let (path, options) = (c_str(path)?, attributes(options)?);
        write_out(binary, || binaries::load(runtime, device, Image::from_description(path.as_ref(), options)?))
    };
    fn aclrtBinaryLoadFromData(bytes: *const u8, count: usize, options: Option<&List<LoadOption>>, binary: Option<&mut u64>) with runtime, device => {
        let (bytes, options) = (c_slice(bytes, count)?, attributes(options)?);
        write_out(binary, || binaries::load(runtime, device, Image::from_data(bytes, options)?))
    };
    fn aclrtRegisterCpuFunc(binary: u64, symbol: *const c_char, _name: *const c_char, function: Option<&mut u64>) with runtime, device => {
        let symbol = c_str(symbol)?;
        write_out(function, || binaries::register(runtime, device, binary, symbol))
    };
    fn aclrtBinaryUnLoad(binary: u64) with runtime, device => binaries::unload(runtime, device, binary);
    fn aclrtBinaryGetFunction(binary: u64, name: *const c_char, function: Option<&mut u64>) with runtime, device => {
        let name = c_str(name)?;
        write_out(function, || binaries::described(runtime, device, binary, name))
    };

    fn aclrtSetOpExecuteTimeOut(seconds: u32) with runtime => set_watchdog(runtime, seconds);
    fn aclrtSetOpExecuteTimeOutV2(micros: u64, actual: Option<&mut u64>) with runtime => write_out(actual, || {
        let seconds = u32::try_from(micros.div_ceil(1_000_000)).unwrap_or(u32::MAX);
        set_watchdog(runtime, seconds).map(|()| u64::from(seconds) * 1_000_000)
    });
    fn aclrtKernelArgsInit(function: u64, arguments: Option<&mut u64>) with _ => {
        ARGUMENTS.with_borrow_mut(Vec::clear);
        write_out(arguments, || Ok(function))
    };
    fn aclrtKernelArgsAppend(arguments: u64, bytes: *const u8, count: usize, piece: Option<&mut u64>) with _ => {
        let bytes = c_slice(bytes, count)?;
        ARGUMENTS.with_borrow_mut(|all| all.extend_from_slice(bytes));
        write_out(piece, || Ok(arguments))
    };
    fn aclrtKernelArgsFinalize(_arguments: u64) with _ => check_fits(ARGUMENTS.with_borrow(Vec::len), aicpu_shared::launch::MAX_BLOCK_BYTES);
    fn aclrtLaunchKernelWithConfig(function: u64, blocks: u32, stream: u64, config: Option<&List<LaunchAttribute>>, arguments: u64, _reserved: u64) with runtime, device => {
        ensure!(blocks == 1 && arguments == function, "an AICPU kernel runs as one block, with arguments that were made for it");
        let limit = attributes(config)?.iter().find(|attribute| attribute.id == abi::LAUNCH_TIMEOUT);
        let limit = Timeout::from_wire(limit.map_or(DEFAULT_LAUNCH_SECONDS, |attribute| attribute.timeout_seconds.into()));
        let function = binaries::resolve(runtime, device, function)?;
        ARGUMENTS.with_borrow(|block| resolve(runtime, device, stream)?.enqueue(StreamTask::Launch { function, block, limit }))
    };
}
