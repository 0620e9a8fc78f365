//! The handle through which programs use a back end.

use std::sync::Arc;

use crate::calls::{Calls, Clock};
use crate::profiler::Profiler;
use crate::{Error, Kernel, Result};

/// A handle to the devices of one machine: real ones from [`Runtime::cann`], or those of a virtual
/// NPU. Its clones refer to the same devices.
#[derive(Clone)]
pub struct Runtime(Arc<dyn Calls>);

impl Runtime {
    /// How many devices this process can open.
    pub fn device_count(&self) -> Result<u32> {
        self.0.device_count().map_err(|error| Error::Runtime { device: 0, error })
    }
}

#[doc(hidden)]
impl Runtime {
    pub fn over(calls: Arc<dyn Calls>) -> Self {
        Self(calls)
    }

    /// Returns the back end, whose calls take addresses and handles on trust.
    ///
    /// # Safety
    /// The caller must pass those calls only what it owns, and keep that until the device has
    /// finished with it.
    #[allow(unsafe_code)]
    pub unsafe fn calls(&self) -> &Arc<dyn Calls> {
        &self.0
    }

    /// A number that this runtime's clones share, and no other live runtime has.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Finds the build of `kernel`'s sources that these devices can run.
    pub fn device_build(&self, kernel: &Kernel) -> Result<Kernel> {
        self.0.device_build(kernel)
    }

    /// Loads the `libhcomm` that goes with this runtime, if there is one.
    #[doc(hidden)]
    pub fn hcomm(&self) -> Option<Result<crate::hcomm::Functions>> {
        self.0.hcomm()
    }

    /// The ordinal of the calling thread's current device.
    #[doc(hidden)]
    pub fn current_device(&self) -> Result<u32> {
        let unset = |error| Error::Invalid(format!("this thread has no current device: {error}"));
        self.0.current_device().map(|device| device.0).map_err(unset)
    }

    pub fn clock(&self) -> &dyn Clock {
        self.0.clock()
    }

    pub fn profiler(&self) -> &dyn Profiler {
        self.0.profiler()
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
