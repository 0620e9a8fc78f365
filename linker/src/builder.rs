//! What build scripts call.

use std::path::PathBuf;

use crate::check::{check, check_exporting};
use crate::error::{Error, Result};
use crate::os::{variable, write};
use crate::wrapper::Features;
use crate::{compile, link};

/// A kernel library to build.
#[derive(Clone, Debug)]
pub struct Build {
    pub(crate) name: String,
    pub(crate) features: Features,
    kernel_crate: Option<PathBuf>,
    max_code_bytes: u64,
}

impl Build {
    /// Describes `lib<name>.so`, which at first has only the built-in entry points.
    pub fn new(name: &str) -> Self {
        let features = Features { kernel: ["linked"].into(), ..Features::default() };
        Self { name: name.into(), features, kernel_crate: None, max_code_bytes: u64::MAX }
    }

    /// Adds the entry points of the `no_std` library crate in `folder`.
    pub fn kernel_crate(mut self, folder: impl Into<PathBuf>) -> Self {
        self.kernel_crate = Some(folder.into());
        self.features.kernel.insert("catch-panics");
        self
    }

    /// Enables cargo features of the [kernel crate](Self::kernel_crate), beside its default ones.
    ///
    /// They are part of the digest by which a program finds its package, so give the same ones to
    /// `aicpu package --features`.
    pub fn features(mut self, features: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.features.user.extend(features.into_iter().map(Into::into));
        self
    }

    /// Makes a traced build, whose diagnoses name the kernel's file and line.
    pub fn traced(mut self) -> Self {
        self.features.kernel.insert("traced");
        self
    }

    /// Fails the build if the library has more code than this.
    pub fn max_code_bytes(mut self, bytes: u64) -> Self {
        self.max_code_bytes = bytes;
        self
    }

    /// Builds for the build script's target, into its `OUT_DIR`, and returns the library's path.
    ///
    /// All kernels are compiled in one folder, `aicpu-kernels` in cargo's target folder.
    /// `AICPU_KERNEL_TARGET_DIR` names another, which several projects may share.
    pub fn build(&self) -> Result<PathBuf> {
        self.check_features()?;
        let out = PathBuf::from(variable("OUT_DIR")?);
        let (work, path) = (out.join(&self.name), out.join(format!("lib{}.so", self.name)));
        let crates = compile::find_crates(self.kernel_crate.as_deref())?;
        let (digest, archive) = (crates.digest(&self.features.user)?, work.join("kernel.a"));
        compile::static_library(&crates, &self.features, &archive)?;
        let library =
            link::kernel(link::c_compiler(&mut cc::Build::new())?, &archive, &digest, &work)?;

        let (code_bytes, limit) = (check(&library)?.code_bytes, self.max_code_bytes);
        if code_bytes > limit {
            let fault = format!("it has {code_bytes} bytes of code, and the limit is {limit}");
            return Err(Error::Unfit(vec![fault]));
        }
        write(&path, library).map(|()| path)
    }

    pub(crate) fn check_features(&self) -> Result {
        match (&self.kernel_crate, self.features.user.first()) {
            (None, Some(feature)) => {
                Err(Error::Unfit(vec![format!("it has no kernel crate for the feature {feature}")]))
            }
            _ => Ok(()),
        }
    }
}

/// Builds and checks `libccl_kernel.so`, the device library that C kernels link against. It goes
/// into the build script's `OUT_DIR`, and its path is returned.
pub fn build_ccl_kernel() -> Result<PathBuf> {
    let out = PathBuf::from(variable("OUT_DIR")?);
    let (work, path) = (out.join("ccl_kernel"), out.join("libccl_kernel.so"));
    let features = Features { kernel: ["hcomm"].into(), ..Features::default() };
    let archive = work.join("kernel.a");
    compile::static_library(&compile::find_crates(None)?, &features, &archive)?;
    let mut cc = link::c_compiler(&mut cc::Build::new())?;
    cc.args(["-u", "aicpu_attach", "-Wl,-soname,libccl_kernel.so"]);
    let exports = "{ global: aicpu_*; Hcomm*; HcclDfx*; local: *; };\n";
    let library = link::library(cc, &archive, exports, &work)?;
    check_exporting(&library, "aicpu_attach", "Hc")?;
    write(&path, library).map(|()| path)
}
