//! Loading kernel libraries: one copy for each device, so that each has its own statics.

mod binding;

use std::io::Write;
use std::sync::OnceLock;

use aicpu_runtime::calls::{KernelImage, code};
use aicpu_shared::hcomm::LIBRARY;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData, SlotMap};

use crate::machine::Refusal;

pub type Entry = unsafe extern "C" fn(*const u8) -> u32;
/// What the shim forwards a kernel's imports to.
pub type Serve = unsafe extern "C" fn(u32, u64, u64, u64) -> u64;

slotmap::new_key_type! {
    struct BinaryKey;
    struct FunctionKey;
}

#[derive(Default)]
pub struct Libraries {
    /// By device and file name. Like a device's scheduler, this never unloads one.
    loaded: FxHashMap<(usize, String), Library>,
    /// By device, what its copy of `libccl_kernel` is called.
    library_names: FxHashMap<usize, String>,
    binaries: SlotMap<BinaryKey, ((usize, String), Vec<FunctionKey>)>,
    functions: SlotMap<FunctionKey, (usize, Entry)>,
}

/// Loads from a file of its own, since the dynamic linker gives one copy for each file.
fn open(bytes: &[u8], scope: i32) -> Result<Library, String> {
    let write = || {
        let mut file =
            tempfile::Builder::new().prefix("aicpu-").suffix(".so").rand_bytes(12).tempfile()?;
        file.write_all(bytes).map(|()| file)
    };
    let file =
        write().map_err(|error| format!("cannot write it to the temporary folder: {error}"))?;
    // SAFETY: running the user's kernel in this process is the purpose; see `aicpu_runtime::Kernel`.
    let library = unsafe { Library::open(Some(file.path()), RTLD_NOW | scope) };
    library.map_err(|error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })
}

/// The function that points this thread's driver calls at a server.
pub fn shim() -> Result<extern "C" fn(Serve), String> {
    static BIND: OnceLock<Result<extern "C" fn(Serve), String>> = OnceLock::new();
    let load = || {
        open(include_bytes!(concat!(env!("OUT_DIR"), "/shim.so")), RTLD_GLOBAL)?.into_raw();
        // A process may hold this crate twice. Kernels bind to the first shim, and so must we.
        // SAFETY: the type is that in shim.c, and a shim is never unloaded.
        unsafe {
            Library::this()
                .get("aicpuShimBind")
                .map(|symbol| *symbol)
                .map_err(|error| error.to_string())
        }
    };
    BIND.get_or_init(load).clone()
}

fn bad_handle() -> Refusal {
    (code::BAD_HANDLE, "the handle names nothing that this device has loaded".into())
}

impl Libraries {
    pub fn binaries(&self) -> usize {
        self.binaries.len()
    }

    pub fn load(&mut self, device: usize, image: KernelImage) -> Result<u64, Refusal> {
        let name = (device, image.file_name.to_owned());
        if !self.loaded.contains_key(&name) {
            let library = shim().and_then(|_| self.open_on(device, image));
            self.loaded.insert(
                name.clone(),
                library.map_err(|reason| {
                    (code::BAD_PARAMETER, format!("cannot load {}: {reason}", image.file_name))
                })?,
            );
        }
        Ok(self.binaries.insert((name, Vec::new())).data().as_ffi())
    }

    fn open_on(&mut self, device: usize, image: KernelImage) -> Result<Library, String> {
        let is_the_library = image.file_name == LIBRARY;
        let Some(places) = binding::Places::find(image.bytes, is_the_library) else {
            return open(image.bytes, RTLD_LOCAL);
        };
        if is_the_library {
            self.library_names.insert(device, binding::new_library_name());
        }
        let name = self.library_names.get(&device);
        let name =
            name.ok_or_else(|| format!("it needs {LIBRARY}, which only the C libraries load"))?;
        open(&places.bind(image.bytes, name)?, RTLD_LOCAL).map_err(binding::with_true_names)
    }

    pub fn unload(&mut self, binary: u64) -> Result<(), Refusal> {
        let (_, functions) =
            self.binaries.remove(KeyData::from_ffi(binary).into()).ok_or_else(bad_handle)?;
        for function in functions {
            self.functions.remove(function);
        }
        Ok(())
    }

    pub fn look_up(&mut self, device: usize, binary: u64, symbol: &str) -> Result<u64, Refusal> {
        let found = self
            .binaries
            .get_mut(KeyData::from_ffi(binary).into())
            .filter(|(name, _)| name.0 == device);
        let (name, functions) = found.ok_or_else(bad_handle)?;
        // SAFETY: entry points have this type, and the library outlives the machine's workers.
        let entry = unsafe { self.loaded[name].get::<Entry>(symbol) };
        let entry = *entry
            .map_err(|_| (code::BAD_PARAMETER, format!("{} does not export {symbol}", name.1)))?;
        let key = self.functions.insert((device, entry));
        functions.push(key);
        Ok(key.data().as_ffi())
    }

    pub fn entry(&self, device: usize, function: u64) -> Result<Entry, Refusal> {
        let found = self
            .functions
            .get(KeyData::from_ffi(function).into())
            .filter(|(owner, _)| *owner == device);
        found.map(|&(_, entry)| entry).ok_or_else(bad_handle)
    }
}
