//! What the HCCL interface needs from the library that embeds it.

use std::sync::OnceLock;

use aicpu_host::Timeout;
use aicpu_host::runtime::{DeviceId, Result, Runtime, RuntimeError};

static INSTALLED: OnceLock<Platform> = OnceLock::new();

/// The services that the embedding library provides.
pub struct Platform {
    /// Returns the process's runtime.
    pub runtime: fn() -> Result<Runtime>,
    /// Returns the calling thread's current device.
    pub current_device: fn() -> Result<DeviceId>,
    /// Whether a handle is a stream of the device on which the host can queue tasks.
    pub is_host_stream: fn(DeviceId, u64) -> bool,
    /// Gives the status code and the message for a stream that is about to be aborted and left with
    /// a failing task. `None` takes them back. If this does nothing, the program's wait still fails,
    /// with the runtime's own code.
    pub explain_failure: fn(DeviceId, u64, Option<RuntimeError>),
    /// Launches a kernel of a binary that the program has loaded, given the stream, the kernel's
    /// name, its arguments and its timeout.
    pub launch: fn(DeviceId, u64, &str, &[u8], Timeout) -> Result,
    /// Tells the user why a function failed, given the function's name and the reason.
    pub report: fn(&str, &str),
    /// The bytes of the kernel library that holds the built-in operators.
    pub standard_kernel: &'static [u8],
    /// The bytes of `libccl_kernel.so`, which C kernels link.
    pub ccl_kernel: &'static [u8],
}

impl Platform {
    /// Makes this the process's platform, unless it already has one.
    ///
    /// Any HCCL function can be a program's first call, so call this when the library is loaded.
    ///
    /// # Safety
    /// Its kernels must be our builds of those libraries.
    pub unsafe fn install(self) {
        aicpu_export::ffi::report_through(self.report);
        _ = INSTALLED.set(self);
    }
}

pub fn platform() -> &'static Platform {
    INSTALLED.get().expect("the embedding library installs a platform when it is loaded")
}
