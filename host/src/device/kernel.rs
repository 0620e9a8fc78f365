//! A kernel library that is loaded on one device.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::handle::Device;
use crate::runtime::{BinaryHandle, FunctionHandle};
use crate::{Kernel, Result, require};

pub struct LoadedKernel {
    /// The build that the device runs. Its logs and traces are decoded against this.
    pub kernel: Kernel,
    device: Device,
    binary: BinaryHandle,
    functions: Mutex<HashMap<&'static str, FunctionHandle>>,
}

impl LoadedKernel {
    pub fn load(kernel: &Kernel, device: &Device) -> Result<Self> {
        let kernel = device.runtime().device_build(kernel)?;
        let binary = device.call(|runtime, id| runtime.load_binary(id, kernel.image()))?;
        Ok(Self { kernel, device: device.clone(), binary, functions: Mutex::default() })
    }

    /// Looks up an entry point, and caches its handle.
    pub fn function(&self, entry: &'static str) -> Result<FunctionHandle> {
        let mut functions = self.functions.lock();
        if let Some(&function) = functions.get(entry) {
            return Ok(function);
        }
        // A device would report a missing entry point only when the launch runs.
        require!(self.kernel.exports(entry), "{:?} has no entry point {entry}", self.kernel);
        let function = self.device.call(|runtime, id| runtime.function(id, self.binary, entry))?;
        functions.insert(entry, function);
        Ok(function)
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        self.device.release(|runtime, id| runtime.unload_binary(id, self.binary));
    }
}
