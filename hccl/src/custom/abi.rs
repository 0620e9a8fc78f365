//! The C types and limits that several resource calls share.

use aicpu_host::Engine::{self, Aicpu, AicpuTs, Aiv, Ccu, Cpu, CpuTs};

use crate::ffi::{Code, Failure, Result, ensure};

/// The longest tag of a context or of registered memory.
pub const MAX_TAG_BYTES: usize = 255;

/// Decodes a `CommEngine`, and refuses the engines that aicpu does not run.
pub fn engine(value: i32) -> Result<Engine> {
    match [Cpu, CpuTs, Aicpu, AicpuTs, Aiv, Ccu].into_iter().find(|&known| known as i32 == value) {
        Some(Aiv) => Err(Failure::aicpu_only("COMM_ENGINE_AIV")),
        Some(Ccu) => Err(Failure::aicpu_only("COMM_ENGINE_CCU")),
        known => known.ok_or_else(|| Code::Para.because(format!("{value} is not a CommEngine"))),
    }
}

/// `CommAbiHeader`, the first field of each struct that later versions may extend.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AbiHeader {
    pub version: u32,
    pub magic: u32,
    pub size: u32,
    pub reserved: u32,
}

impl AbiHeader {
    /// Checks that the caller has prepared the struct with the C function `initialiser`.
    pub fn check(self, magic: u32, initialiser: &str) -> Result {
        ensure!(self.magic == magic, Para, "a description was not prepared with {initialiser}");
        Ok(())
    }
}
