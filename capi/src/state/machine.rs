//! The process's one virtual NPU, and each thread's current device.

use std::cell::Cell;
use std::sync::Arc;

use aicpu_host::runtime::{Calls, DeviceId, Result, code};
use parking_lot::RwLock;

use super::spec::Spec;
use crate::ffi::{failure, invalid};

enum Phase {
    NotStarted,
    /// The first call starts the runtime, because programs may use it without `aclInit`.
    /// `initialised` says whether `aclInit` has been called.
    Running {
        runtime: Arc<dyn Calls>,
        initialised: bool,
    },
    Finalised,
}

static PHASE: RwLock<Phase> = RwLock::new(Phase::NotStarted);

thread_local! {
    pub static CURRENT_DEVICE: Cell<Option<DeviceId>> = const { Cell::new(None) };
}

/// Connects to the virtual NPU of `aicpu launch`. Outside a launch, it starts one in this process.
fn start(spec: Option<&str>) -> Result<Arc<dyn Calls>> {
    let runtime = match aicpu_sim::launched() {
        Some(shared) => shared.map_err(|error| failure(code::INTERNAL, error))?,
        None => {
            let from_env = std::env::var("AICPU_SIM").ok();
            let spec: Spec = serde_json::from_str(spec.or(from_env.as_deref()).unwrap_or("{}"))
                .map_err(|error| invalid(format!("AICPU_SIM: {error}")))?;
            spec.start().map_err(invalid)?
        }
    };
    // SAFETY: this library is CANN's interface, whose callers answer for what they pass.
    Ok(unsafe { runtime.calls() }.clone())
}

/// Does the work of `aclInit`. A `spec` overrides `AICPU_SIM`.
pub fn initialise(spec: Option<&str>) -> Result {
    match &mut *PHASE.write() {
        Phase::Running { initialised: true, .. } => {
            return Err(failure(code::ALREADY_INITIALISED, "aclInit has been called already"));
        }
        Phase::Running { initialised, .. } => *initialised = true,
        phase => *phase = Phase::Running { runtime: start(spec)?, initialised: true },
    }
    Ok(())
}

/// Releases the virtual NPU, outside the lock. [`runtime`] then fails until the next `aclInit`.
pub fn finalise() {
    let last = std::mem::replace(&mut *PHASE.write(), Phase::Finalised);
    drop(last);
}

/// Returns the runtime, and starts it on first use.
pub fn runtime() -> Result<Arc<dyn Calls>> {
    if let Phase::Running { runtime, .. } = &*PHASE.read() {
        return Ok(runtime.clone());
    }
    match &mut *PHASE.write() {
        Phase::Running { runtime, .. } => Ok(runtime.clone()),
        Phase::Finalised => Err(failure(code::NO_CONTEXT, "aclFinalize has been called")),
        phase @ Phase::NotStarted => start(None).inspect(|runtime| {
            *phase = Phase::Running { runtime: runtime.clone(), initialised: false }
        }),
    }
}

pub fn current_device() -> Result<DeviceId> {
    let missing = || failure(code::NO_CONTEXT, "this thread has no current device");
    CURRENT_DEVICE.get().ok_or_else(missing)
}
