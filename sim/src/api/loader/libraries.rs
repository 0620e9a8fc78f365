//! The loaded libraries, and the handles of their binaries and functions.

use std::sync::OnceLock;

use aicpu_runtime::calls::{BinaryHandle, FunctionHandle, KernelImage, ProcessId, code};
use libloading::os::unix::{Library, RTLD_GLOBAL};
use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SlotMap};

use super::device::{DeviceLibraries, Opened};
use crate::hw::{CallError, CallResult, EntryPoint, Owner, invalid};

/// The function to which the shim forwards a kernel's driver calls.
type Serve = unsafe extern "C" fn(u32, u64, u64, u64) -> u64;
/// `aicpuShimRun`.
type Run = unsafe extern "C" fn(
    Serve,
    unsafe extern "C" fn(*const u8) -> u32,
    *const u8,
    *const u8,
) -> u32;

slotmap::new_key_type! {
    struct BinaryKey;
    struct FunctionKey;
}

#[derive(Default)]
pub struct Libraries {
    /// Each process has an AICPU scheduler of its own on each device, and so its own libraries.
    devices: FxHashMap<(usize, ProcessId), DeviceLibraries>,
    /// Who has loaded each binary, and the name of its library.
    binaries: SlotMap<BinaryKey, (Owner, String)>,
    functions: SlotMap<FunctionKey, (BinaryKey, EntryPoint)>,
}

/// Loads the shim, and returns its function that runs a kernel.
pub fn shim() -> Result<Run, String> {
    static RUN: OnceLock<Result<Run, String>> = OnceLock::new();
    let load = || {
        let shim = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
        Opened::new(shim, RTLD_GLOBAL)?.library.into_raw();
        // A process may hold this crate twice. Kernels bind to the first shim, and so must we.
        // SAFETY: the type is that in shim.c, and a shim is never unloaded.
        let run = unsafe { Library::this().get("aicpuShimRun") };
        run.map(|symbol| *symbol).map_err(|error| error.to_string())
    };
    RUN.get_or_init(load).clone()
}

fn bad_handle() -> CallError {
    (code::BAD_HANDLE, "the handle names nothing that this device has loaded".into())
}

impl Libraries {
    pub fn binaries(&self) -> usize {
        self.binaries.len()
    }

    pub fn load(&mut self, owner: Owner, image: KernelImage) -> CallResult<BinaryHandle> {
        let libraries = self.devices.entry((owner.device, owner.process)).or_default();
        let loaded = shim().and_then(|_| libraries.load(image));
        loaded.or_else(|reason| invalid(format!("cannot load {}: {reason}", image.file_name)))?;
        Ok(BinaryHandle(self.binaries.insert((owner, image.file_name.into())).data().as_ffi()))
    }

    pub fn unload(&mut self, binary: BinaryHandle) -> CallResult {
        self.binaries.remove(KeyData::from_ffi(binary.0).into()).ok_or_else(bad_handle)?;
        self.functions.retain(|_, (binary, _)| self.binaries.contains_key(*binary));
        Ok(())
    }

    /// Forgets a process that has ended. Its code stays mapped if some of it `may_be_running`.
    pub fn unload_all(&mut self, process: ProcessId, may_be_running: bool) {
        self.devices.retain(|&(_, loader), _| loader != process || may_be_running);
        self.binaries.retain(|_, (loader, _)| loader.process != process);
        self.functions.retain(|_, (binary, _)| self.binaries.contains_key(*binary));
    }

    pub fn look_up(
        &mut self,
        device: usize,
        binary: BinaryHandle,
        symbol: &str,
    ) -> CallResult<FunctionHandle> {
        let binary = KeyData::from_ffi(binary.0).into();
        let found = self.binaries.get(binary).filter(|(owner, _)| owner.device == device);
        let (owner, name) = found.ok_or_else(bad_handle)?;
        let library = self.devices[&(device, owner.process)].get(name).expect("it has been loaded");
        // SAFETY: entry points have this type, and the library outlives the kernels that run it.
        match unsafe { library.get(symbol) } {
            Ok(function) => {
                let entry = EntryPoint { function: *function, name: symbol.into() };
                Ok(FunctionHandle(self.functions.insert((binary, entry)).data().as_ffi()))
            }
            Err(_) => invalid(format!("{name} does not export {symbol}")),
        }
    }

    pub fn entry(&self, device: usize, function: FunctionHandle) -> CallResult<EntryPoint> {
        let found = self.functions.get(KeyData::from_ffi(function.0).into());
        let found = found.filter(|&&(binary, _)| self.binaries[binary].0.device == device);
        found.map(|(_, entry)| entry.clone()).ok_or_else(bad_handle)
    }
}
