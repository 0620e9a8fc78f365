//! The process's one machine, and what CANN keeps for each OS thread.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};

use aicpu_host::runtime::{DeviceId, Result, Runtime, RuntimeError, code};
use aicpu_sim::VirtualNpu;
use parking_lot::RwLock;

use crate::Spec;

enum Stage {
    Fresh,
    /// Programs may call the runtime before `aclInit`, or without it.
    Running {
        runtime: Runtime,
        initialised: bool,
    },
    Finalised,
}

static STAGE: RwLock<Stage> = RwLock::new(Stage::Fresh);

thread_local! {
    pub static CURRENT_DEVICE: Cell<Option<DeviceId>> = const { Cell::new(None) };
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

pub fn refusal(code: i32, detail: impl ToString) -> RuntimeError {
    RuntimeError::new("", code, detail)
}

pub fn invalid(detail: impl ToString) -> RuntimeError {
    refusal(code::BAD_PARAMETER, detail)
}

fn machine(spec: Option<&str>) -> Result<Runtime> {
    if let Some(shared) = aicpu_sim::launched() {
        return shared.map_err(|error| refusal(code::INTERNAL, error));
    }
    let from_env = std::env::var("AICPU_SIM").ok();
    let spec =
        spec.or(from_env.as_deref()).map_or_else(|| Ok(Spec::default()), serde_json::from_str);
    let config =
        spec.map_err(|error| invalid(format!("AICPU_SIM: {error}")))?.config().map_err(invalid)?;
    Ok(VirtualNpu::new(config).map_err(invalid)?.runtime())
}

/// `spec` takes the place of `AICPU_SIM`.
pub fn start(spec: Option<&str>) -> Result {
    match &mut *STAGE.write() {
        Stage::Running { initialised: true, .. } => {
            return Err(refusal(code::ALREADY_INITIALISED, "aclInit has been called already"));
        }
        Stage::Running { initialised, .. } => *initialised = true,
        stage => *stage = Stage::Running { runtime: machine(spec)?, initialised: true },
    }
    Ok(())
}

pub fn stop() {
    crate::streams::forget();
    crate::hccl::forget();
    crate::staging::forget();
    crate::memory::forget();
    crate::installed::forget();
    let last = std::mem::replace(&mut *STAGE.write(), Stage::Finalised);
    drop(last);
}

pub fn runtime() -> Result<Runtime> {
    if let Stage::Running { runtime, .. } = &*STAGE.read() {
        return Ok(runtime.clone());
    }
    match &mut *STAGE.write() {
        Stage::Running { runtime, .. } => Ok(runtime.clone()),
        Stage::Finalised => Err(refusal(code::NO_CONTEXT, "aclFinalize has been called")),
        stage @ Stage::Fresh => machine(None).inspect(|runtime| {
            *stage = Stage::Running { runtime: runtime.clone(), initialised: false }
        }),
    }
}

pub fn current_device() -> Result<DeviceId> {
    CURRENT_DEVICE
        .get()
        .ok_or_else(|| refusal(code::NO_CONTEXT, "this thread has no current device"))
}

/// Turns a call's result into a status code, and lets nothing unwind into C.
pub fn status(call: impl FnOnce() -> Result) -> i32 {
    let result = panic::catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(refusal(code::INTERNAL, "the virtual NPU panicked")));
    let Err(error) = result else { return 0 };
    LAST_ERROR.set(CString::new(error.detail).ok());
    error.code
}

/// Says why `function` failed, on standard error and to `aclGetRecentErrMsg`.
pub fn report(function: &str, reason: &str) {
    // One write, so that ranks' lines do not mix. `eprintln!` would panic on a closed pipe.
    _ = io::stderr().write_all(format!("aicpu: {function}: {reason}\n").as_bytes());
    LAST_ERROR.set(CString::new(reason).ok());
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|error| error.as_deref().map_or(std::ptr::null(), CStr::as_ptr))
}

/// Fills an output argument.
pub fn give<T>(output: Option<&mut T>, value: impl FnOnce() -> Result<T>) -> Result {
    let output = output.ok_or_else(|| invalid("an output pointer is null"))?;
    value().map(|value| *output = value)
}

/// # Safety
/// `pointer` is null, or a C string that lasts for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(invalid("a string is null"));
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(invalid)
}
