//! A kernel library: its bytes, and what its ELF file says about it.

use std::borrow::Cow;
use std::sync::Arc;

use aicpu_shared::control::{Init, TRACED_MARKER};
use aicpu_shared::launch::Args;
use aicpu_shared::launch::ENTRY_PREFIX;
use object::{Architecture, Object};

use crate::{Error, Result, require};

/// `aicpu-linker` exports a symbol with this prefix, followed by a digest of the sources.
const SOURCES_MARKER: &str = "aicpu_sources_";

/// A kernel library that `aicpu-linker` built. `aicpu::include_kernel!` embeds one.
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

#[allow(unsafe_code)]
impl Kernel {
    /// Does what [`from_bytes`](Self::from_bytes) does, and has the same conditions.
    #[deprecated = "it takes native code on trust; use `include_kernel!` or `Kernel::from_bytes`"]
    pub fn new(name: &str, bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
        // SAFETY: nothing ensures this, which is why the function is deprecated.
        unsafe { Self::from_bytes(name, bytes) }
    }

    /// Reads a kernel from the bytes of its library. `name` is 1 to 64 letters, digits and `._-`.
    ///
    /// # Safety
    /// If the kernel is ever loaded, its code runs with access to all of the device's memory, and
    /// on the virtual NPU to all of this process's. It must be a sound library that `aicpu-linker`
    /// built.
    pub unsafe fn from_bytes(name: &str, bytes: impl Into<Cow<'static, [u8]>>) -> Result<Self> {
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
        let init = Init::ENTRY;
        require!(entry_points.contains(&init.into()), "kernel {name} does not export {init}");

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

    /// The bytes of the shared library.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A digest of the kernel's sources, which is the same for every architecture.
    #[doc(hidden)]
    pub fn sources(&self) -> &str {
        &self.0.sources
    }

    /// The library's architecture, named as in `std::env::consts::ARCH`.
    #[doc(hidden)]
    pub fn architecture(&self) -> &'static str {
        self.0.architecture
    }

    #[doc(hidden)]
    pub fn image(&self) -> KernelImage<'_> {
        let Library { file_name, bytes, entry_points, .. } = &*self.0;
        KernelImage { file_name, bytes, entry_points }
    }

    #[doc(hidden)]
    pub fn exports(&self, name: &str) -> bool {
        self.0.entry_points.iter().any(|entry| entry == name)
    }

    #[doc(hidden)]
    pub fn is_traced(&self) -> bool {
        self.exports(TRACED_MARKER)
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.file_name())
    }
}

/// What a back end needs to load a kernel library.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are those of `Kernel`")]
pub struct KernelImage<'a> {
    pub file_name: &'a str,
    pub bytes: &'a [u8],
    pub entry_points: &'a [String],
}
