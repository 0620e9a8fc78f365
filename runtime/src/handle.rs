//! The handle through which programs use a back end.

use std::ops::Deref;
use std::sync::Arc;

use crate::calls::Calls;
use crate::{Error, Result};

/// A handle to the devices of one machine: real ones from [`Runtime::cann`], or those of a virtual
/// NPU. Its clones refer to the same devices.
#[derive(Clone)]
pub struct Runtime(#[doc(hidden)] pub Arc<dyn Calls>);

impl Runtime {
    /// How many devices this process can open.
    pub fn device_count(&self) -> Result<u32> {
        self.0.device_count().map_err(|error| Error::Runtime { device: 0, error })
    }
}

#[doc(hidden)]
impl Deref for Runtime {
    type Target = dyn Calls;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
