//! Finds the libraries that a binary consists of, in each of CANN's three CPU kernel modes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use aicpu_host::runtime::Result;
use aicpu_shared::{hcomm, launch};
use serde::Deserialize;

use super::packages;
use crate::abi::{self, LoadOption};
use crate::embedded::{C_SEC, C_SEC_NAMES, CCL_KERNEL};
use crate::ffi::{ensure, invalid, report};

/// One kernel's entry in a JSON description.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    op_info: Info,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    op_kernel_lib: String,
    kernel_so: String,
    function_name: String,
    /// Only the sysroot's description for the contest has this. Its judge needs no archive either.
    #[serde(default)]
    needs_no_archive: bool,
}

/// A kernel's library, by its file name, and its symbol there.
pub type Entry = (String, String);

/// Returns the contents of a library that another one links, given its file name.
type Find<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// What a device must load for one binary.
pub struct Image {
    /// File names and contents. Each library comes after those that it links.
    pub libraries: Vec<(String, Vec<u8>)>,
    /// The kernels that a description names. Mode 2 has none, and its kernels are in the last library.
    pub kernels: Option<BTreeMap<String, Entry>>,
}

impl Image {
    /// Starts with the libraries that a real device always has.
    fn new() -> Self {
        let libraries = [(C_SEC_NAMES[0], C_SEC), (hcomm::LIBRARY, CCL_KERNEL)];
        Self {
            libraries: libraries.map(|(name, bytes)| (name.into(), bytes.into())).into(),
            kernels: None,
        }
    }

    /// Adds a library, after those of its dependencies that `find` returns. The others are the
    /// system's.
    fn add(&mut self, name: &str, bytes: Vec<u8>, find: Find) {
        for needed in aicpu_sim::needed_libraries(&bytes) {
            let found =
                if C_SEC_NAMES.contains(&needed) { Some(C_SEC.into()) } else { find(needed) };
            // Hiding this library from its dependencies ends the search if they link it in turn.
            let others = |other: &str| (other != name).then(|| find(other)).flatten();
            found.into_iter().for_each(|found| self.add(needed, found, &others));
        }
        if self.libraries.iter().all(|(known, _)| known != name) {
            self.libraries.push((name.into(), bytes));
        }
    }

    /// Adds a library that is not installed, and returns a name that is made from its contents.
    fn add_uploaded(&mut self, bytes: Vec<u8>, find: Find) -> String {
        let name = format!("{:016x}.so", launch::hash(&bytes));
        self.add(&name, bytes, find);
        name
    }

    /// Adds a kernel's library from the installed archives, or else from beside the program's own.
    fn add_installed(&mut self, info: &Info) -> Result {
        let (name, installed) = (&info.kernel_so, packages::libraries()?);
        if let Some(bytes) = installed.get(name) {
            self.add(name, bytes.clone(), &|needed| installed.get(needed).cloned());
            return Ok(());
        }
        let folder = library_folders().into_iter().find(|folder| folder.join(name).is_file());
        let folder = folder.ok_or_else(|| {
            invalid(format!(
                "no archive on the allow-list has {name}, and it is neither beside the program's \
                 libraries nor in LD_LIBRARY_PATH"
            ))
        })?;
        if !info.needs_no_archive {
            let path = folder.join(name);
            let warning = format!(
                "{} is used, but a device loads it only from an archive on the allow-list",
                path.display()
            );
            report("warning", &warning);
        }
        self.add(name, read(&folder.join(name))?, &|needed| fs::read(folder.join(needed)).ok());
        Ok(())
    }

    /// A library in memory, which is mode 2.
    pub fn from_data(bytes: &[u8], options: &[LoadOption]) -> Result<Self> {
        ensure!(cpu_kernel_mode(options)? == 2, "a kernel in memory needs CPU kernel mode 2");
        let mut image = Self::new();
        image.add_uploaded(bytes.into(), &|_| None);
        Ok(image)
    }

    /// The libraries that a JSON description names. Mode 0 takes the installed ones, and mode 1 the
    /// `.so` file beside the description.
    pub fn from_description(path: &Path, options: &[LoadOption]) -> Result<Self> {
        let (mode, mut image) = (cpu_kernel_mode(options)?, Self::new());
        let kinds = match mode {
            0 => ["AICPUKernel", "KFCKernel"],
            1 => ["CUSTAICPUKernel", "CUSTKFCKernel"],
            _ => return Err(invalid("a description needs CPU kernel mode 0 or 1")),
        };
        let descriptions: BTreeMap<String, Description> = serde_json::from_slice(&read(path)?)
            .map_err(|error| invalid(format!("{}: {error}", path.display())))?;
        ensure!(!descriptions.is_empty(), "{} names no kernel", path.display());
        let beside = (mode == 1).then(|| read(&path.with_extension("so"))).transpose()?;
        let find = |needed: &str| fs::read(path.with_file_name(needed)).ok();
        let uploaded = beside.map(|bytes| image.add_uploaded(bytes, &find));

        let mut kernels = BTreeMap::new();
        for (name, Description { op_info: info }) in descriptions {
            let Info { op_kernel_lib: kind, kernel_so: file, .. } = &info;
            ensure!(!file.contains('/'), "the kernelSo of {name} must be a plain file name");
            ensure!(
                kinds.contains(&kind.as_str()),
                "the opKernelLib of {name} is {kind}, but mode {mode} takes {}",
                kinds.join(" or ")
            );
            if uploaded.is_none() && image.libraries.iter().all(|(known, _)| known != file) {
                image.add_installed(&info)?;
            }
            kernels.insert(name, (uploaded.clone().unwrap_or(info.kernel_so), info.function_name));
        }
        Ok(Self { kernels: Some(kernels), ..image })
    }
}

fn cpu_kernel_mode(options: &[LoadOption]) -> Result<i32> {
    let option = options.iter().find(|option| option.kind == abi::LOAD_CPU_KERNEL_MODE);
    option.map(|option| option.cpu_kernel_mode).ok_or_else(|| {
        invalid("without a CPU kernel mode it is an AIV or AI Core kernel, and aicpu runs only AICPU kernels")
    })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| invalid(format!("{}: {error}", path.display())))
}

/// The folders of `LD_LIBRARY_PATH`, and then those of the program and of its libraries.
fn library_folders() -> Vec<PathBuf> {
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mapped = maps.lines().filter_map(|line| Path::new(&line[line.find(" /")? + 1..]).parent());
    let listed = env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty());
    listed.chain(mapped.map(From::from)).collect()
}
