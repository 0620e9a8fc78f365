//! The process's one virtual NPU, and each thread's current device.

use std::cell::Cell;
use std::sync::Arc;

use aicpu_host::foreign::{Limited, describe_holders};
use aicpu_host::runtime::fork::Generation;
use aicpu_host::runtime::{Calls, DeviceId, Result, Runtime, RuntimeError, code, visible_devices};
use parking_lot::RwLock;
use serde_json::Value;

use super::packages;
use super::spec::Spec;
use crate::ffi::{failure, invalid};

enum Phase {
    NotStarted,
    /// The first call starts the runtime, because programs may use it without `aclInit`.
    /// `initialised` says whether `aclInit` has been called.
    Running {
        runtime: Arc<dyn Calls>,
        initialised: bool,
        generation: Generation,
    },
    Finalised,
}

static PHASE: RwLock<Phase> = RwLock::new(Phase::NotStarted);
/// The device of the threads that have chosen none.
static DEFAULT_DEVICE: RwLock<Option<u32>> = RwLock::new(None);

thread_local! {
    pub static CURRENT_DEVICE: Cell<Option<DeviceId>> = const { Cell::new(None) };
}

/// Connects to the virtual NPU of `aicpu launch`. Outside a launch, it starts one in this process.
fn start(spec: Option<&str>, initialised: bool) -> Result<Phase> {
    let (runtime, visible) = match aicpu_sim::launched() {
        Some(shared) => (shared.map_err(|error| failure(code::INTERNAL, error))?, None),
        None => {
            let from_env = std::env::var("AICPU_SIM").ok();
            let spec: Spec = serde_json::from_str(spec.or(from_env.as_deref()).unwrap_or("{}"))
                .map_err(|error| invalid(format!("AICPU_SIM: {error}")))?;
            (spec.start().map_err(invalid)?, visible_devices())
        }
    };
    // SAFETY: this library is CANN's interface, whose callers answer for what they pass.
    let runtime = unsafe { runtime.calls() }.clone();
    visible.map_or(Ok(()), |list| runtime.set_visible_devices(&list))?;
    Ok(Phase::Running { runtime, initialised, generation: Generation::current() })
}

/// Does the work of `aclInit`. A `spec` overrides `AICPU_SIM`.
pub fn initialise(spec: Option<&str>) -> Result {
    match &mut *PHASE.write() {
        Phase::Running { initialised: true, .. } => {
            return Err(failure(code::ALREADY_INITIALISED, "aclInit has been called already"));
        }
        Phase::Running { initialised, .. } => *initialised = true,
        phase => *phase = start(spec, true)?,
    }
    Ok(())
}

/// Releases the virtual NPU, outside the lock. [`runtime`] then fails until the next `aclInit`.
pub fn finalise() {
    let last = std::mem::replace(&mut *PHASE.write(), Phase::Finalised);
    drop(last);
    *DEFAULT_DEVICE.write() = None;
}

/// Returns the runtime, and starts it on first use.
pub fn runtime() -> Result<Arc<dyn Calls>> {
    if matches!(*PHASE.read(), Phase::NotStarted)
        && let phase @ Phase::NotStarted = &mut *PHASE.write()
    {
        *phase = start(None, false)?;
    }
    let (runtime, generation) = match &*PHASE.read() {
        Phase::Running { runtime, generation, .. } => (runtime.clone(), *generation),
        _ => return Err(failure(code::NO_CONTEXT, "aclFinalize has been called")),
    };
    // The runtime refuses a forked child, or warns of it. That must come before the call takes a
    // lock that one of the parent's threads may have held.
    if generation.is_inherited() {
        runtime.device_count()?;
    }
    Ok(runtime)
}

/// Adds to an error for a lack of streams or notifies how many the communicators hold.
pub fn name_holders(device: DeviceId, mut error: RuntimeError) -> RuntimeError {
    let resource = match error.code {
        code::OUT_OF_STREAMS => Limited::Streams,
        code::OUT_OF_NOTIFIES => Limited::Notifies,
        _ => return error,
    };
    if let Ok(runtime) = runtime().map(Runtime::over) {
        error.detail += &format!("; {}", describe_holders(&runtime, device, resource));
    }
    error
}

/// Opens a device and makes it the thread's current one.
pub fn select(runtime: &dyn Calls, device: u32) -> Result {
    packages::libraries()?;
    runtime.open_device(DeviceId(device)).map(|_| CURRENT_DEVICE.set(Some(DeviceId(device))))
}

/// Reads the one setting of `aclInit`'s configuration file that has an effect here.
pub fn configure(path: &str) {
    let json = std::fs::read(path).ok().and_then(|file| serde_json::from_slice(&file).ok());
    let number = |json: Value| json["defaultDevice"]["default_device"].as_str()?.parse().ok();
    *DEFAULT_DEVICE.write() = json.and_then(number);
}

/// Returns the number of the thread's device, and does not open the default one.
pub fn selected_device() -> Result<u32> {
    let selected = CURRENT_DEVICE.get().map(|device| device.0).or_else(|| *DEFAULT_DEVICE.read());
    selected.ok_or_else(|| failure(code::NO_CONTEXT, "this thread has no current device"))
}

pub fn current_device() -> Result<DeviceId> {
    let device = selected_device()?;
    if CURRENT_DEVICE.get().is_none() {
        select(&*runtime()?, device)?;
    }
    Ok(DeviceId(device))
}
