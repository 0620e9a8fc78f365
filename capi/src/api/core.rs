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

/// What a task does with a word.
#[derive(Clone, Copy)]
enum WordAccess {
    Load,
    Store(u64),
    /// Waits until it no longer has this value.
    AwaitChange(u64),
}

/// Accesses the word of so many `bytes` at `address`, and returns its value.
fn access_word(core: Option<&Core>, address: u64, bytes: usize, access: WordAccess) -> Result<u64> {
    let typed = match bytes {
        1 => access_typed::<u8>,
        2 => access_typed::<u16>,
        4 => access_typed::<u32>,
        8 => access_typed::<u64>,
        other => return Err(invalid(format!("a word has 1, 2, 4 or 8 bytes, not {other}"))),
    };
    typed(core, address, access)
}

fn access_typed<T: Element + Into<u64> + TryFrom<u64>>(
    core: Option<&Core>,
    address: u64,
    access: WordAccess,
) -> Result<u64> {
    with_memory::<T, _>(core, (address, 1), |core, word| match access {
        WordAccess::Load => core.load(word, 0).map(T::into),
        WordAccess::AwaitChange(seen) => core.wait(word, 0, |now| now.into() != seen).map(T::into),
        WordAccess::Store(value) => {
            let too_wide = |_| Error::Invalid(format!("{value:#x} does not fit the word"));
            core.store(word, 0, value.try_into().map_err(too_wide)?).map(|()| value)
        }
    })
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
        write_out(value, || access_word(core, address, bytes, WordAccess::Load))
    };
    fn aicpuCoreStore(core: Option<&Core>, address: u64, bytes: usize, value: u64) => {
        access_word(core, address, bytes, WordAccess::Store(value)).map(drop)
    };
    fn aicpuCoreAwaitChange(core: Option<&Core>, address: u64, bytes: usize, value: Option<&mut u64>) => {
        let seen = *required(value.as_deref())?;
        write_out(value, || access_word(core, address, bytes, WordAccess::AwaitChange(seen)))
    };
    fn aicpuCoreSpend(core: Option<&Core>, microseconds: f64) => {
        let duration = Duration::try_from_secs_f64(microseconds / 1e6).map_err(invalid)?;
        required(core)?.spend(duration).map_err(to_status)
    };
}
