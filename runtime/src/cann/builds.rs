//! How a kernel reaches a device, and which build of it that is.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use parking_lot::Mutex;

use super::allow_list::{self, AllowList};
use super::package::{self, Package};
use crate::{Error, Kernel, Result};

/// Where CANN looks for its allow-list when `ASCEND_HOME_PATH` is not set.
const DEFAULT_ROOT: &str = "/usr/local/Ascend/latest";

/// CANN's CPU kernel modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadMode {
    /// Mode 0: from a package that `aicpu install` has installed.
    #[default]
    Installed = 0,
    /// Mode 1, **unproven**: uploaded from a file, into a sandbox that may not reach the queues.
    File = 1,
    /// Mode 2, **unproven**: uploaded from memory, into the same sandbox.
    Memory = 2,
}

impl LoadMode {
    pub(super) fn from_env() -> Result<Self> {
        match &*env::var_os("AICPU_LOAD_MODE").unwrap_or_default().to_string_lossy() {
            "" | "0" => Ok(Self::Installed),
            "1" => Ok(Self::File),
            "2" => Ok(Self::Memory),
            other => Err(Error::Invalid(format!(
                "AICPU_LOAD_MODE is {other:?}: it must be 0, or the unproven 1 or 2"
            ))),
        }
    }
}

/// Finds, for a program's kernel, the build of the same sources that its devices can run.
pub struct Builds {
    mode: LoadMode,
    architecture: &'static str,
    /// By the file name of the program's build. CANN too reads packages only once.
    found: Mutex<HashMap<String, Kernel>>,
}

impl Builds {
    pub fn new(mode: LoadMode, architecture: &'static str) -> Self {
        Self { mode, architecture, found: Mutex::default() }
    }

    pub fn find(&self, kernel: &Kernel) -> Result<Kernel> {
        let mut found = self.found.lock();
        if let Some(build) = found.get(kernel.file_name()) {
            return Ok(build.clone());
        }
        let build =
            self.search(kernel).map_err(|reason| Error::Invalid(self.advice(kernel, &reason)))?;
        found.insert(kernel.file_name().into(), build.clone());
        Ok(build)
    }

    fn search(&self, kernel: &Kernel) -> std::result::Result<Kernel, String> {
        let folder = env::var_os("AICPU_PACKAGE_DIR").filter(|folder| !folder.is_empty());
        let (place, archives) = match (self.mode, folder.map(PathBuf::from)) {
            (LoadMode::Installed, _) => {
                let root = allow_list::root_from_env().unwrap_or(DEFAULT_ROOT.into());
                let archives = AllowList::archives(&root)?;
                (format!("installed in {}", root.display()), archives)
            }
            (_, Some(folder)) => (format!("in {}", folder.display()), files_in(&folder)?),
            (_, None) if kernel.architecture() == self.architecture => return Ok(kernel.clone()),
            (_, None) => return Err(format!("this program has it for {}", kernel.architecture())),
        };
        let mut reason = format!("no package of it is {place}");
        for path in archives.iter().filter(|path| package::name_of(path).is_some()) {
            let build = Package::read(path)?.kernel;
            let file = path.display();
            if build.sources() != kernel.sources() {
                if build.name() == kernel.name() {
                    reason = format!(
                        "{file} is from other sources: {}, and this program's are {}",
                        build.sources(),
                        kernel.sources()
                    );
                }
            } else if build.architecture() == self.architecture {
                return Ok(build);
            } else {
                reason = format!("{file} is for {}", build.architecture());
            }
        }
        Err(reason)
    }

    fn advice(&self, kernel: &Kernel, reason: &str) -> String {
        let (name, architecture) = (kernel.name(), self.architecture);
        let mut flags = String::new();
        if !["aicpu_standard", "aicpu_traced"].contains(&name) {
            flags += " --kernel kernel";
        }
        if architecture != "aarch64" {
            flags += &format!(" --target {architecture}-unknown-linux-gnu");
        }
        let then = match self.mode {
            LoadMode::Installed => "aicpu install package",
            _ => "export AICPU_PACKAGE_DIR=package  # for the unproven load modes",
        };
        format!(
            "the device needs kernel {name} for {architecture}, but {reason}. Run:\n  aicpu package{flags} --out package\n  {then}"
        )
    }
}

fn files_in(folder: &Path) -> std::result::Result<Vec<PathBuf>, String> {
    let files = fs::read_dir(folder).and_then(|files| files.map(|file| Ok(file?.path())).collect());
    files.map_err(|error| format!("{}: {error}", folder.display()))
}
