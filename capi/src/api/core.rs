//! The compute tasks of `aicpu/compute.h`, whose code has a [`Core`].

use std::ffi::{c_char, c_void};
use std::time::Duration;

use aicpu_host::runtime::{Calls, DeviceId, Result, RuntimeError};
use aicpu_host::{Buffer, Core, Device, Element, Error, Runtime, foreign};

use super::export::export;
use crate::ffi::{c_slice, c_str, ensure, invalid, write_out};
use crate::state::{machine, streams};

type Code = unsafe extern "C" fn(*const Core, *mut c_void) -> i32;

fn to_status(error: Error) -> RuntimeError {
    match error {
        Error::Runtime { error, .. } => error,
        other => invalid(other),
    }
}

/// # Safety
/// `code` can be called with `argument` on another thread.
unsafe fn launch(
    (runtime, id, stream): (&dyn Calls, DeviceId, u64),
    name: &str,
    (code, argument): (Code, *mut c_void),
) -> Result {
    let (stream, argument) = (streams::resolve(runtime, id, stream)?, argument.expose_provenance());
    let device = Device::open(&Runtime::over(machine::runtime()?), id.0).map_err(to_status)?;
    let wrapper = aicpu_hccl::wrap_stream(&device, stream.handle).map_err(invalid)?;
    // SAFETY: the caller guarantees it.
    let run = move |core: &Core| match unsafe { code(core, argument as *mut c_void) } {
        0 => Ok(()),
        status => Err(Error::Invalid(format!("it returned {status}"))),
    };
    stream.submit(|| wrapper.compute(name, run).map_err(to_status))
}

/// Runs `access` on the `count` elements at `address`.
fn with_memory<T: Element, R>(
    core: Option<&Core>,
    (address, count): (u64, usize),
    access: impl FnOnce(&Core, &Buffer<T>) -> aicpu_host::Result<R>,
) -> Result<R> {
    let (core, bytes) = (required(core)?, (count * size_of::<T>()) as u64);
    ensure!(
        address.checked_add(bytes).is_some(),
        "{bytes} bytes at {address:#x} are not in memory"
    );
    // SAFETY: the virtual NPU checks each access, and a C program answers for its own pointers.
    access(core, &unsafe { foreign::buffer(core.device(), address, bytes) }).map_err(to_status)
}

fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid("a pointer is null"))
}

/// Evaluates `$body` with `$word` as the unsigned word of `$bytes` at `$address`.
macro_rules! with_word {
    ($core:ident, $address:expr, $bytes:expr, |$word:ident| $body:expr) => {
        match $bytes {
            1 => with_memory::<u8, _>($core, ($address, 1), |$core, $word| $body),
            2 => with_memory::<u16, _>($core, ($address, 1), |$core, $word| $body),
            4 => with_memory::<u32, _>($core, ($address, 1), |$core, $word| $body),
            8 => with_memory::<u64, _>($core, ($address, 1), |$core, $word| $body),
            other => Err(invalid(format!("a word has 1, 2, 4 or 8 bytes, not {other}"))),
        }
    };
}

export! {
    fn aicpuLaunchCompute(name: *const c_char, code: Option<Code>, argument: *mut c_void, stream: u64) with runtime, device => {
        launch((runtime, device, stream), c_str(name)?, (required(code)?, argument))
    };
    fn aicpuCoreRead(core: Option<&Core>, host: Option<std::ptr::NonNull<u8>>, address: u64, bytes: usize) => {
        let (host, read) = (required(host)?, with_memory::<u8, _>(core, (address, bytes), Core::read)?);
        host.as_ptr().copy_from_nonoverlapping(read.as_ptr(), bytes);
        Ok(())
    };
    fn aicpuCoreWrite(core: Option<&Core>, address: u64, host: *const u8, bytes: usize) => {
        let written = c_slice(host, bytes)?;
        with_memory(core, (address, bytes), |core, buffer| core.write(buffer, written))
    };
    fn aicpuCoreLoad(core: Option<&Core>, address: u64, bytes: usize, value: Option<&mut u64>) => {
        write_out(value, || with_word!(core, address, bytes, |word| core.load(word, 0).map(Into::into)))
    };
    fn aicpuCoreStore(core: Option<&Core>, address: u64, bytes: usize, value: u64) => {
        with_word!(core, address, bytes, |word| core.store(word, 0, value as _))
    };
    fn aicpuCoreAwaitChange(core: Option<&Core>, address: u64, bytes: usize, value: Option<&mut u64>) => {
        let seen = *required(value.as_deref())?;
        write_out(value, || with_word!(core, address, bytes, |word| {
            core.wait(word, 0, |now| Into::<u64>::into(now) != seen).map(Into::into)
        }))
    };
    fn aicpuCoreSpend(core: Option<&Core>, microseconds: f64) => {
        let duration = Duration::try_from_secs_f64(microseconds / 1e6).map_err(invalid)?;
        required(core)?.spend(duration).map_err(to_status)
    };
}
