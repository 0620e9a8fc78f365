//! The three ways in which CANN can load a kernel.

use std::env;

use crate::{Error, Result};

/// How a kernel library reaches a device. CANN calls this the CPU kernel mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadMode {
    /// Mode 0: from a package that `aicpu install` has installed.
    #[default]
    Installed = 0,
    /// Mode 1, **unproven**: uploaded from a file, into a sandbox that may not reach the queues.
    File = 1,
    /// Mode 2, **unproven**: uploaded from memory, into the same sandbox.
    Memory = 2,
}

impl LoadMode {
    pub(super) fn from_env() -> Result<Self> {
        match &*env::var_os("AICPU_LOAD_MODE").unwrap_or_default().to_string_lossy() {
            "" | "0" => Ok(Self::Installed),
            "1" => Ok(Self::File),
            "2" => Ok(Self::Memory),
            other => Err(Error::Invalid(format!(
                "AICPU_LOAD_MODE is {other:?}: it must be 0, or the unproven 1 or 2"
            ))),
        }
    }
}
