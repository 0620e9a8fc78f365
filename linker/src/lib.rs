//! Builds a kernel crate into the shared library that a device loads, and checks it.
//!
//! In the build script of a crate that depends on `aicpu-kernel`:
//!
//! ```no_run
//! let library = aicpu_linker::Build::new("my_kernel").kernel_crate("kernel").build()?;
//! println!("cargo::rustc-env=KERNEL={}", library.display());
//! # Ok::<(), aicpu_linker::Error>(())
//! ```

mod ccl_kernel;
mod check;
mod compile;
mod sources;
#[cfg(feature = "tooling")]
#[doc(hidden)]
pub mod tooling;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

#[doc(hidden)]
pub use ccl_kernel::build_ccl_kernel;
#[doc(hidden)]
pub use check::{Summary, check};
use sources::Crates;

/// Why there is no library.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "{0} is not set: call this from the build script of a crate that depends on aicpu-kernel"
    )]
    MissingVariable(&'static str),
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{program} failed:\n{output}")]
    Tool { program: String, output: String },
    #[error("the kernel library is not fit to load:\n  {}", .0.join("\n  "))]
    Unfit(Vec<String>),
    #[error("{what} is missing. Install it with:\n  {command}")]
    MissingTool { what: String, command: String },
}

/// A build script's `main` prints its error with `Debug`, and compiler output needs its lines.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// A kernel library to build.
#[derive(Clone, Debug)]
pub struct Build {
    name: String,
    kernel_crate: Option<PathBuf>,
    kernel_features: Vec<String>,
    max_code_bytes: u64,
}

impl Build {
    /// The built-in entry points alone, as `lib<name>.so`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            kernel_crate: None,
            kernel_features: vec!["linked".into()],
            max_code_bytes: u64::MAX,
        }
    }

    /// Adds the entry points of the `no_std` library crate in `folder`.
    pub fn kernel_crate(mut self, folder: impl Into<PathBuf>) -> Self {
        self.kernel_crate = Some(folder.into());
        self.kernel_features.push("catch-panics".into());
        self
    }

    /// Makes a traced build, whose diagnoses name the kernel's file and line.
    pub fn traced(mut self) -> Self {
        self.kernel_features.push("traced".into());
        self
    }

    /// Fails the build if the library has more code than this.
    pub fn max_code_bytes(mut self, bytes: u64) -> Self {
        self.max_code_bytes = bytes;
        self
    }

    /// Builds for the build script's target, into its `OUT_DIR`, and gives the library's path.
    ///
    /// `AICPU_KERNEL_TARGET_DIR` names a cargo target folder for several builds to share.
    pub fn build(&self) -> Result<PathBuf, Error> {
        let out = PathBuf::from(variable("OUT_DIR")?);
        let work = out.join(&self.name);
        let crates = self.crates()?;
        for folder in crates.folders() {
            println!("cargo::rerun-if-changed={}", folder.join("src").display());
        }
        let digest = crates.digest()?;
        let archive = compile::static_library(&crates, &self.kernel_features, &work)?;
        let library = out.join(format!("lib{}.so", self.name));
        link(c_compiler(&mut cc::Build::new())?, &archive, &digest, &work, &library)?;

        let code_bytes = check(&fs::read(&library).map_err(at(&library))?)?.code_bytes;
        if code_bytes > self.max_code_bytes {
            let limit = self.max_code_bytes;
            return Err(Error::Unfit(vec![format!(
                "it has {code_bytes} bytes of code, and the limit is {limit}"
            )]));
        }
        Ok(library)
    }

    fn crates(&self) -> Result<Crates, Error> {
        let outer = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
        let user = self.kernel_crate.as_ref().map(|folder| outer.join(folder));
        Ok(Crates {
            kernel: variable("DEP_AICPU_KERNEL_SOURCE")?.into(),
            shared: variable("DEP_AICPU_KERNEL_SHARED_SOURCE")?.into(),
            user: user.map(|folder| folder.canonicalize().map_err(at(&folder))).transpose()?,
        })
    }
}

fn c_compiler(choice: &mut cc::Build) -> Result<Command, Error> {
    let compiler = choice.cargo_metadata(false).try_get_compiler();
    compiler.map(|compiler| compiler.to_command()).map_err(|error| Error::Tool {
        program: "the C compiler".into(),
        output: error.to_string(),
    })
}

fn link(
    mut command: Command,
    archive: &Path,
    digest: &str,
    work: &Path,
    library: &Path,
) -> Result<(), Error> {
    // By this name the host finds the device's build of the same sources.
    command.arg(format!("-Wl,--defsym=aicpu_sources_{digest}=aicpu_init"));
    command.args(["-u", "aicpu_init"]);
    link_exporting(command, include_str!("exports.map"), archive, work, library)
}

/// rustc's own export list for a `cdylib` breaks on defmt's symbol names, so the C compiler links.
fn link_exporting(
    mut command: Command,
    exports: &str,
    archive: &Path,
    work: &Path,
    library: &Path,
) -> Result<(), Error> {
    write(&work.join("kernel.ld"), include_str!("kernel.ld"))?;
    write(&work.join("exports.map"), exports)?;
    command
        .current_dir(work)
        .args(["-shared", "-nostartfiles"])
        .arg(archive)
        .arg("-o")
        .arg(library);
    command.arg("-Wl,-T,kernel.ld,--version-script=exports.map,--gc-sections,--strip-debug,-z,noexecstack,-z,now");
    run(&mut command).map(drop)
}

fn variable(name: &'static str) -> Result<String, Error> {
    env::var(name).map_err(|_| Error::MissingVariable(name))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Io { path: path.into(), source }
}

/// Leaves an unchanged file alone, so that cargo does not rebuild it.
fn write(path: &Path, text: &str) -> Result<(), Error> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::write(path, text).map_err(at(path))
}

/// Runs a tool and gives its standard output.
fn run(command: &mut Command) -> Result<Vec<u8>, Error> {
    let program = PathBuf::from(command.get_program());
    let output = command.output().map_err(at(&program))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(Error::Tool {
        program: program.display().to_string(),
        output: String::from_utf8_lossy(&output.stderr).into(),
    })
}
