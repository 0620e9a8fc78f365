//! The choice of what counts instructions.

use anyhow::Result;

use crate::{callgrind, qemu};

pub enum Counter {
    /// Counts this machine's instructions.
    Callgrind,
    /// Counts those of the device's architecture.
    Qemu(qemu::Program),
}

impl Counter {
    /// See [`callgrind::count`].
    pub fn count(&self, function: &str, arguments: &[&str]) -> Result<(u64, u64)> {
        match self {
            Self::Callgrind => callgrind::count(function, arguments),
            Self::Qemu(program) => program.count(function, arguments),
        }
    }

    pub fn architecture(&self) -> &'static str {
        match self {
            Self::Callgrind => std::env::consts::ARCH,
            Self::Qemu(_) => "aarch64",
        }
    }
}
