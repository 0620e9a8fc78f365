//! What the HCCL interface needs from the library that embeds it.

use std::sync::OnceLock;

use aicpu_host::runtime::{DeviceId, Result, Runtime};
use aicpu_host::{Device, Stream};

static INSTALLED: OnceLock<Platform> = OnceLock::new();

/// The services that the embedding library provides.
pub struct Platform {
    /// Returns the process's runtime.
    pub runtime: fn() -> Result<Runtime>,
    /// Returns the calling thread's current device.
    pub current_device: fn() -> Result<DeviceId>,
    /// Wraps the caller's `aclrtStream`, which must be on the given device. Every call for one
    /// handle must return the same [`Stream`].
    ///
    /// The runtime does not see a failure on a communicator's queues. The embedding library must
    /// therefore poll the [`Stream`] while the program waits for it.
    pub wrap_stream: fn(&Device, u64) -> aicpu_host::Result<Stream>,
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
    pub fn install(self) {
        _ = INSTALLED.set(self);
    }
}

pub fn platform() -> &'static Platform {
    INSTALLED.get().expect("the embedding library installs a platform when it is loaded")
}
