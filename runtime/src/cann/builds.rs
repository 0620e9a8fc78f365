//! Finds the build of a kernel that a device can run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use parking_lot::Mutex;

use super::LoadMode;
use super::allow_list::{self, AllowList};
use super::package::{self, Package};
use crate::{Error, Kernel, Result};

/// Where CANN looks for its allow-list when `ASCEND_HOME_PATH` is not set.
const DEFAULT_ROOT: &str = "/usr/local/Ascend/latest";

/// Maps a kernel that a program embeds to the packaged build of the same sources for the devices'
/// architecture.
pub struct Builds {
    mode: LoadMode,
    architecture: &'static str,
    /// The builds found so far, by the file name of the program's kernel. Caching them is safe
    /// because CANN also reads its packages only once.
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
            let (file, theirs, ours) = (path.display(), build.sources(), kernel.sources());
            if theirs == ours && build.architecture() == self.architecture {
                return Ok(build);
            } else if theirs == ours {
                reason = format!("{file} is for {}", build.architecture());
            } else if build.name() == kernel.name() {
                reason = format!(
                    "{file} is from other sources: {theirs}, and this program's are {ours}"
                );
            }
        }
        Err(reason)
    }

    /// The error message for a missing build, with the commands that make one.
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
