//! The libraries that one process has loaded on one device, linked to each other.

use std::ffi::c_void;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use aicpu_runtime::calls::KernelImage;
use aicpu_shared::hcomm;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustc_hash::FxHashSet;

use super::binding::Linkage;

/// A library that the dynamic linker has loaded.
pub struct Opened {
    pub library: Library,
    /// The file is gone, but the dynamic linker still knows the library by this path.
    path: PathBuf,
}

impl Opened {
    /// Loads a library from a new temporary file, because the dynamic linker loads each file only
    /// once.
    pub fn new(bytes: &[u8], scope: i32) -> Result<Self, String> {
        let write = || {
            let mut file = tempfile::Builder::new()
                .prefix("aicpu-")
                .suffix(".so")
                .rand_bytes(12)
                .tempfile()?;
            file.write_all(bytes).map(|()| file)
        };
        let file =
            write().map_err(|error| format!("cannot write it to the temporary folder: {error}"))?;
        let path = file.path().to_owned();
        // SAFETY: running the user's kernel in this process is the purpose; see
        // `aicpu_runtime::Kernel`.
        match unsafe { Library::open(Some(&path), RTLD_NOW | scope) } {
            Ok(library) => Ok(Self { library, path }),
            Err(error) => {
                let reason = std::error::Error::source(&error).unwrap_or(&error).to_string();
                Err(reason.replace(&format!("{}: ", path.display()), ""))
            }
        }
    }

    fn address(&self, symbol: &str) -> Option<*mut c_void> {
        // SAFETY: the symbol is only used as an address.
        unsafe { self.library.get::<*mut c_void>(symbol) }.ok().map(|symbol| symbol.into_raw())
    }
}

/// A copy of `dlopen.c`, and the list that it reads.
struct Dlopen {
    code: Opened,
    _libraries: Vec<u8>,
}

impl Dlopen {
    fn new(libraries: &[Loaded]) -> Result<Self, String> {
        let code = Opened::new(include_bytes!(concat!(env!("OUT_DIR"), "/dlopen.so")), RTLD_LOCAL)?;
        let mut list = Vec::new();
        for Loaded { name, code, .. } in libraries {
            list.extend([name.as_bytes(), code.path.as_os_str().as_bytes(), b""].join(&0));
        }
        list.push(0);
        let variable = code.address("aicpuDeviceLibraries").expect("dlopen.c defines it");
        // SAFETY: the type is that in dlopen.c, and the list lives as long as that copy.
        unsafe { variable.cast::<*const u8>().write(list.as_ptr()) };
        Ok(Self { code, _libraries: list })
    }
}

struct Loaded {
    name: String,
    code: Opened,
    exports: FxHashSet<Box<str>>,
    _dlopen: Option<Dlopen>,
}

impl Loaded {
    /// The address of a symbol that this library defines itself.
    fn export(&self, symbol: &str) -> Option<*mut c_void> {
        self.exports.contains(symbol).then(|| self.code.address(symbol))?
    }
}

/// As on a device, a library stays until its process ends, and each sees the symbols of all earlier ones.
#[derive(Default)]
pub struct DeviceLibraries(Vec<Loaded>);

impl DeviceLibraries {
    fn find(&self, name: &str) -> Option<&Loaded> {
        self.0.iter().find(|loaded| loaded.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&Library> {
        self.find(name).map(|loaded| &loaded.code.library)
    }

    /// Loads a library, unless the device has one of that name.
    pub fn load(&mut self, image: KernelImage) -> Result<(), String> {
        if self.get(image.file_name).is_some() {
            return Ok(());
        }
        let linkage = Linkage::of(image.bytes);
        let calls_dlopen = linkage.imports.iter().any(|&(name, _)| name == "dlopen");
        let dlopen = calls_dlopen.then(|| Dlopen::new(&self.0)).transpose()?;
        let resolve = |symbol: &str| match &dlopen {
            Some(dlopen) if symbol == "dlopen" => dlopen.code.address("aicpuDlopen"),
            _ => self.0.iter().find_map(|loaded| loaded.export(symbol)),
        };
        // Libraries define weak fallbacks for the primitives that an older device may lack. And an
        // inline variable of C++ must be the same one as in the libraries that this one links.
        let linked = linkage.needed.iter().map(|&(name, _)| name);
        let linked =
            Vec::from_iter([hcomm::LIBRARY].into_iter().chain(linked).flat_map(|it| self.find(it)));
        let overrule = |symbol: &str| linked.iter().find_map(|library| library.export(symbol));
        let bound = linkage.bind(|name| self.get(name).is_some(), resolve, overrule);
        self.0.push(Loaded {
            name: image.file_name.into(),
            code: Opened::new(&bound, RTLD_LOCAL)?,
            exports: linkage.exports.iter().map(|&(name, _)| name.into()).collect(),
            _dlopen: dlopen,
        });
        Ok(())
    }
}

impl Drop for DeviceLibraries {
    /// A library's destructors may call the earlier libraries, so the newest goes first.
    fn drop(&mut self) {
        while self.0.pop().is_some() {}
    }
}
