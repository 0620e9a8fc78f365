//! The loaded libraries, and the handles of their binaries and functions.

use std::io::Write;
use std::sync::OnceLock;

use aicpu_runtime::calls::{BinaryHandle, FunctionHandle, KernelImage, ProcessId, code};
use aicpu_shared::hcomm::LIBRARY;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SlotMap};

use super::binding;
use crate::hw::{CallError, CallResult, EntryPoint, Owner, invalid};

/// The function to which the shim forwards a kernel's driver calls.
type Serve = unsafe extern "C" fn(u32, u64, u64, u64) -> u64;

slotmap::new_key_type! {
    struct BinaryKey;
    struct FunctionKey;
}

#[derive(Default)]
pub struct Libraries {
    /// Keyed by device and file name. As on a device, a library is never unloaded.
    loaded: FxHashMap<(usize, String), Library>,
    /// The name of each device's copy of `libccl_kernel`.
    library_names: FxHashMap<usize, String>,
    /// Each binary's library, and the process that loaded it.
    binaries: SlotMap<BinaryKey, ((usize, String), ProcessId)>,
    functions: SlotMap<FunctionKey, (BinaryKey, EntryPoint)>,
}

/// Loads a library from a new temporary file, because the dynamic linker loads each file only once.
fn open(bytes: &[u8], scope: i32) -> Result<Library, String> {
    let write = || {
        let mut file =
            tempfile::Builder::new().prefix("aicpu-").suffix(".so").rand_bytes(12).tempfile()?;
        file.write_all(bytes).map(|()| file)
    };
    let file =
        write().map_err(|error| format!("cannot write it to the temporary folder: {error}"))?;
    // SAFETY: running the user's kernel in this process is the purpose; see
    // `aicpu_runtime::Kernel`.
    let library = unsafe { Library::open(Some(file.path()), RTLD_NOW | scope) };
    library.map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })
}

/// Loads the shim, and returns its function that chooses who serves this thread's driver calls.
pub fn shim() -> Result<extern "C" fn(Serve), String> {
    static BIND: OnceLock<Result<extern "C" fn(Serve), String>> = OnceLock::new();
    let load = || {
        open(include_bytes!(concat!(env!("OUT_DIR"), "/shim.so")), RTLD_GLOBAL)?.into_raw();
        // A process may hold this crate twice. Kernels bind to the first shim, and so must we.
        // SAFETY: the type is that in shim.c, and a shim is never unloaded.
        let bind = unsafe { Library::this().get("aicpuShimBind") };
        bind.map(|symbol| *symbol).map_err(|error| error.to_string())
    };
    BIND.get_or_init(load).clone()
}

fn bad_handle() -> CallError {
    (code::BAD_HANDLE, "the handle names nothing that this device has loaded".into())
}

impl Libraries {
    pub fn binaries(&self) -> usize {
        self.binaries.len()
    }

    pub fn load(&mut self, owner: Owner, image: KernelImage) -> CallResult<BinaryHandle> {
        let name = (owner.device, image.file_name.to_owned());
        if !self.loaded.contains_key(&name) {
            match shim().and_then(|_| self.open_on(owner.device, image)) {
                Ok(library) => _ = self.loaded.insert(name.clone(), library),
                Err(reason) => {
                    return invalid(format!("cannot load {}: {reason}", image.file_name));
                }
            }
        }
        Ok(BinaryHandle(self.binaries.insert((name, owner.process)).data().as_ffi()))
    }

    fn open_on(&mut self, device: usize, image: KernelImage) -> Result<Library, String> {
        let is_the_library = image.file_name == LIBRARY;
        let Some(patches) = binding::Patches::find(image.bytes, is_the_library) else {
            return open(image.bytes, RTLD_LOCAL);
        };
        if is_the_library {
            self.library_names.insert(device, binding::random_library_name());
        }
        let name = self.library_names.get(&device);
        let name =
            name.ok_or_else(|| format!("it needs {LIBRARY}, which only the C libraries load"))?;
        open(&patches.bind(image.bytes, name)?, RTLD_LOCAL).map_err(binding::restore_names)
    }

    pub fn unload(&mut self, binary: BinaryHandle) -> CallResult {
        self.binaries.remove(KeyData::from_ffi(binary.0).into()).ok_or_else(bad_handle)?;
        self.functions.retain(|_, (binary, _)| self.binaries.contains_key(*binary));
        Ok(())
    }

    pub fn unload_all(&mut self, process: ProcessId) {
        self.binaries.retain(|_, (_, loader)| *loader != process);
        self.functions.retain(|_, (binary, _)| self.binaries.contains_key(*binary));
    }

    pub fn look_up(
        &mut self,
        device: usize,
        binary: BinaryHandle,
        symbol: &str,
    ) -> CallResult<FunctionHandle> {
        let binary = KeyData::from_ffi(binary.0).into();
        let found = self.binaries.get(binary).filter(|((owner, _), _)| *owner == device);
        let (name, _) = found.ok_or_else(bad_handle)?;
        // SAFETY: entry points have this type, and the library outlives the machine's workers.
        match unsafe { self.loaded[name].get::<EntryPoint>(symbol) } {
            Ok(entry) => {
                Ok(FunctionHandle(self.functions.insert((binary, *entry)).data().as_ffi()))
            }
            Err(_) => invalid(format!("{} does not export {symbol}", name.1)),
        }
    }

    pub fn entry(&self, device: usize, function: FunctionHandle) -> CallResult<EntryPoint> {
        let found = self.functions.get(KeyData::from_ffi(function.0).into());
        let found = found.filter(|&&(binary, _)| self.binaries[binary].0.0 == device);
        found.map(|&(_, entry)| entry).ok_or_else(bad_handle)
    }
}
