//! The project of `--kernel`: finds its kernel crate, and builds that for the virtual NPU.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use aicpu::Kernel;
use aicpu_linker::tooling::{DeviceBuild, Toolchain};
use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::outcome::Failure;
use crate::sources;

/// The table `package.metadata.aicpu` of the kernel crate. Each key is the argument of the
/// `KernelCall` method of that name.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub helpers: Option<usize>,
    pub notifies: u32,
    pub channel_notifies: u32,
    pub scratch: u64,
}

/// Builds the kernel of the project in `folder`.
///
/// It is built on this command's own `aicpu-kernel`, since it must agree with this command's host
/// code. It is always traced: that costs no modelled time, and one build serves every run.
pub fn build(folder: &Path) -> Result<(Kernel, Resources), Failure> {
    let our_crates = tempfile::tempdir().context("cannot make a temporary folder")?;
    sources::unpack(our_crates.path())?;
    let (build, resources) = describe(folder, our_crates.path())
        .with_context(|| format!("--kernel {}", folder.display()))?;
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let toolchain = Toolchain::find(&target).map_err(Failure::refused)?;
    let (name, work) = (build.name().to_owned(), build.lasting_work_folder());
    let work = work.map_err(Failure::refused)?;
    if !work.exists() {
        say!("building {name}");
    }
    let _turn = lock(&work).with_context(|| format!("cannot build in {}", work.display()))?;
    let library = build.run(true, toolchain, &work).map_err(|error| {
        Failure::failed("build", &[], format!("cannot build {}: {error}", folder.display()))
    })?;
    // SAFETY: `aicpu-linker` has built and checked it, from the code that the user asks us to run.
    #[allow(unsafe_code)]
    let kernel = unsafe { Kernel::from_bytes(&name, library) }?;
    Ok((kernel, resources))
}

fn describe(folder: &Path, our_crates: &Path) -> anyhow::Result<(DeviceBuild, Resources)> {
    let build = DeviceBuild::of_crate_on(&kernel_crate(folder)?, our_crates);
    // The linker's errors have their causes in their own text.
    let build = build.map_err(|error| anyhow::anyhow!("{error}"))?;
    let resources = Option::<Resources>::deserialize(&build.metadata()["aicpu"])
        .context("[package.metadata.aicpu] in the kernel's Cargo.toml")?;
    Ok((build, resources.unwrap_or_default()))
}

/// A project has its kernel crate in `kernel`. The user may also have named that crate itself.
fn kernel_crate(folder: &Path) -> anyhow::Result<PathBuf> {
    ensure!(fs::metadata(folder)?.is_dir(), "it is not a folder");
    let mut places = [folder.join("kernel"), folder.into()].into_iter();
    places
        .find(|place| place.join("Cargo.toml").exists())
        .context("it has no kernel/Cargo.toml, so it is not a project as `aicpu new` makes it")
}

/// Makes other commands wait that would build the same sources in the same folder.
fn lock(work: &Path) -> std::io::Result<File> {
    fs::create_dir_all(work)?;
    let folder = File::open(work)?;
    folder.lock().map(|()| folder)
}
