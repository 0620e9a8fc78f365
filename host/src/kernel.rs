//! A kernel library, and its copy on one device.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use aicpu_shared::control::{Init, TRACED_MARKER};
use aicpu_shared::launch::{Args, ENTRY_PREFIX};
use object::{Architecture, Object};
use parking_lot::Mutex;

use crate::error::require;
use crate::runtime::{BinaryHandle, FunctionHandle, KernelImage};
use crate::{Device, Error, Result};

/// `aicpu-linker` exports this, followed by a digest of the sources.
const SOURCES_MARKER: &str = "aicpu_sources_";

/// A kernel library that `aicpu-linker` built. It is native code that the virtual NPU runs in
/// this process, so trust it as you would any library.
#[derive(Clone)]
pub struct Kernel(Arc<Library>);

struct Library {
    name: String,
    sources: String,
    architecture: &'static str,
    file_name: String,
    bytes: Cow<'static, [u8]>,
    entry_points: Vec<String>,
}

impl Kernel {
    /// Reads a library. `name` has letters, digits and `._-`, at most 64.
    pub fn new(name: &str, bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        require!(
            plain && (1..=64).contains(&name.len()),
            "the kernel name {name:?} must be 1 to 64 letters, digits and ._-"
        );
        let bytes = bytes.into();
        let read =
            object::File::parse(&*bytes).and_then(|elf| Ok((elf.exports()?, elf.architecture())));
        let (exports, architecture) = read.map_err(|error| {
            Error::Invalid(format!("kernel {name} is not a shared library: {error}"))
        })?;
        let names =
            exports.iter().map(|export| String::from_utf8_lossy(export.name()).into_owned());
        let (markers, entry_points): (Vec<String>, Vec<String>) = names
            .filter(|name| name.starts_with(ENTRY_PREFIX))
            .partition(|name| name.starts_with(SOURCES_MARKER));
        require!(
            entry_points.iter().any(|entry| entry == Init::ENTRY),
            "kernel {name} does not export {}",
            Init::ENTRY
        );

        let content = aicpu_shared::launch::hash(&bytes);
        let marked =
            |marker: &String| u64::from_str_radix(&marker[SOURCES_MARKER.len()..], 16).ok();
        let sources = format!("{:016x}", markers.iter().find_map(marked).unwrap_or(content));
        Ok(Self(Arc::new(Library {
            name: name.into(),
            // A device caches a library by its file name, so the name changes with the content.
            file_name: format!("lib{name}_{sources}_{:08x}.so", content >> 32),
            sources,
            architecture: match architecture {
                Architecture::Aarch64 => "aarch64",
                Architecture::X86_64 => "x86_64",
                _ => "another architecture",
            },
            bytes,
            entry_points,
        })))
    }

    /// The name of this build on a device: `lib<name>_<digest of the sources>_<digest of the bytes>.so`.
    pub fn file_name(&self) -> &str {
        &self.0.file_name
    }

    /// The library itself.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// A digest that every build of the same sources has.
    pub(crate) fn sources(&self) -> &str {
        &self.0.sources
    }

    /// Named as in `std::env::consts::ARCH`.
    pub(crate) fn architecture(&self) -> &'static str {
        self.0.architecture
    }

    pub(crate) fn image(&self) -> KernelImage<'_> {
        let Library { file_name, bytes, entry_points, .. } = &*self.0;
        KernelImage { file_name, bytes, entry_points }
    }

    fn exports(&self, name: &str) -> bool {
        self.0.entry_points.iter().any(|entry| entry == name)
    }

    pub(crate) fn is_traced(&self) -> bool {
        self.exports(TRACED_MARKER)
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.file_name())
    }
}

pub(crate) struct LoadedKernel {
    /// The build that the device runs, whose logs and traces these are.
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

    pub fn function(&self, entry: &'static str) -> Result<FunctionHandle> {
        let mut functions = self.functions.lock();
        if let Some(&function) = functions.get(entry) {
            return Ok(function);
        }
        // A device would notice only when the launch runs.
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
