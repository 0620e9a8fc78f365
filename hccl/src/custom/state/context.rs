//! An engine context: memory that an operator keeps between its calls.

use aicpu_host::{Buffer, Device, Engine};
use aicpu_shared::launch::Range;

use crate::ffi::{Code, Result, ensure};

pub enum Context {
    /// Host memory, which the caller writes through its address. `u128` aligns it for any C type.
    Host {
        words: Vec<u128>,
        bytes: u64,
    },
    Device(Buffer<u8>),
}

impl Context {
    /// Allocates on the host for the CPU engines, and on `device` for the others.
    pub fn new(device: &Device, engine: Engine, bytes: u64) -> Result<Self> {
        ensure!(bytes > 0, Para, "a context cannot have 0 bytes");
        if !matches!(engine, Engine::Cpu | Engine::CpuTs) {
            return Ok(Self::Device(device.alloc(bytes as usize)?));
        }
        let (mut words, len) = (Vec::new(), (bytes as usize).div_ceil(size_of::<u128>()));
        words.try_reserve_exact(len).map_err(|error| Code::Oom.because(error))?;
        words.resize(len, 0);
        Ok(Self::Host { words, bytes })
    }

    pub fn range(&mut self) -> Range {
        match self {
            Self::Host { words, bytes } => {
                Range { address: words.as_mut_ptr() as u64, len: *bytes }
            }
            Self::Device(buffer) => Range { address: buffer.address(), len: buffer.len() as u64 },
        }
    }
}
