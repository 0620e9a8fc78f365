//! The program's binaries and functions. Their handles belong to the process, and a device loads a
//! binary when it first uses it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_host::runtime::{
    BinaryHandle, Calls, DeviceId, FunctionHandle, KernelImage, Result, RuntimeError, code,
};
use parking_lot::Mutex;

use super::images::{Entry, Image};
use crate::ffi::{ensure, failure, invalid};

/// Handles are never reused, so a stale one is always detected.
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(0xB1_0000);
static BINARIES: Mutex<BTreeMap<u64, Binary>> = Mutex::new(BTreeMap::new());

struct Binary {
    image: Image,
    /// The runtime's handle of each library that has kernels, by device and file name.
    loaded: BTreeMap<(DeviceId, String), BinaryHandle>,
    functions: BTreeMap<u64, Entry>,
    /// The runtime's handle of each function, on the devices that have used it.
    resolved: BTreeMap<(DeviceId, u64), FunctionHandle>,
}

impl Binary {
    /// Loads the libraries on `device`, unless it has them.
    fn load(&mut self, runtime: &dyn Calls, device: DeviceId) -> Result {
        if self.loaded.keys().any(|(loader, _)| *loader == device) {
            return Ok(());
        }
        let Image { libraries, kernels } = &self.image;
        for (index, (file_name, bytes)) in libraries.iter().enumerate() {
            let handle =
                runtime.load_binary(device, KernelImage { file_name, bytes, entry_points: &[] })?;
            let has_kernels = kernels.as_ref().map_or(index + 1 == libraries.len(), |kernels| {
                kernels.values().any(|(library, _)| library == file_name)
            });
            if has_kernels {
                self.loaded.insert((device, file_name.clone()), handle);
            } else {
                // A device keeps a library once it is loaded, so this one needs no handle.
                runtime.unload_binary(device, handle)?;
            }
        }
        Ok(())
    }

    fn look_up(
        &mut self,
        runtime: &dyn Calls,
        device: DeviceId,
        (library, symbol): Entry,
    ) -> Result<FunctionHandle> {
        self.load(runtime, device)?;
        let handle = self.loaded.get(&(device, library)).ok_or_else(bad_handle)?;
        runtime.function(device, *handle, &symbol)
    }

    /// Returns the handle of a function, after checking that it exists.
    fn function(&mut self, runtime: &dyn Calls, device: DeviceId, entry: Entry) -> Result<u64> {
        if let Some((&handle, _)) = self.functions.iter().find(|(_, known)| **known == entry) {
            return Ok(handle);
        }
        let resolved = self.look_up(runtime, device, entry.clone())?;
        let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
        self.functions.insert(handle, entry);
        self.resolved.insert((device, handle), resolved);
        Ok(handle)
    }
}

fn bad_handle() -> RuntimeError {
    failure(code::BAD_HANDLE, "the handle names nothing that is loaded")
}

/// Loads `image` on `device`, and returns its `aclrtBinHandle`.
pub fn load(runtime: &dyn Calls, device: DeviceId, image: Image) -> Result<u64> {
    let (loaded, functions, resolved) = Default::default();
    let mut binary = Binary { image, loaded, functions, resolved };
    binary.load(runtime, device)?;
    let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
    BINARIES.lock().insert(handle, binary);
    Ok(handle)
}

/// Unloads a binary from every device. The others may be closed, so `device` makes the calls.
pub fn unload(runtime: &dyn Calls, device: DeviceId, binary: u64) -> Result {
    let binary = BINARIES.lock().remove(&binary).ok_or_else(bad_handle)?;
    binary.loaded.into_values().try_for_each(|handle| runtime.unload_binary(device, handle))
}

/// Returns the function that the binary's description gives for a kernel name.
pub fn described(runtime: &dyn Calls, device: DeviceId, binary: u64, name: &str) -> Result<u64> {
    let mut all = BINARIES.lock();
    let binary = all.get_mut(&binary).ok_or_else(bad_handle)?;
    let entry = binary.image.kernels.as_ref().and_then(|kernels| kernels.get(name).cloned());
    let entry = entry.ok_or_else(|| invalid(format!("the description has no kernel {name}")))?;
    binary.function(runtime, device, entry)
}

/// Returns a function of a binary that was loaded from memory.
pub fn register(runtime: &dyn Calls, device: DeviceId, binary: u64, symbol: &str) -> Result<u64> {
    let mut all = BINARIES.lock();
    let binary = all.get_mut(&binary).ok_or_else(bad_handle)?;
    let Image { libraries, kernels } = &binary.image;
    ensure!(kernels.is_none(), "only a kernel that was loaded in mode 2 can register functions");
    let (library, _) = libraries.last().expect("an image has a library");
    binary.function(runtime, device, (library.clone(), symbol.into()))
}

/// Returns the runtime's handle of an `aclrtFuncHandle` on `device`.
pub fn resolve(runtime: &dyn Calls, device: DeviceId, function: u64) -> Result<FunctionHandle> {
    let mut all = BINARIES.lock();
    let binary = all.values_mut().find(|binary| binary.functions.contains_key(&function));
    let binary = binary.ok_or_else(bad_handle)?;
    if let Some(&resolved) = binary.resolved.get(&(device, function)) {
        return Ok(resolved);
    }
    let resolved = binary.look_up(runtime, device, binary.functions[&function].clone())?;
    binary.resolved.insert((device, function), resolved);
    Ok(resolved)
}

/// Returns the runtime's handle on `device` of the kernel `name`, in the newest binary that has it.
pub fn find(runtime: &dyn Calls, device: DeviceId, name: &str) -> Result<FunctionHandle> {
    let has_it = |binary: &Binary| binary.image.kernels.iter().any(|all| all.contains_key(name));
    let found =
        BINARIES.lock().iter().rfind(|(_, binary)| has_it(binary)).map(|(&handle, _)| handle);
    let binary = found.ok_or_else(|| invalid(format!("no loaded binary has a kernel {name}")))?;
    resolve(runtime, device, described(runtime, device, binary, name)?)
}

pub fn clear() {
    BINARIES.lock().clear();
}
