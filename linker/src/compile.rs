//! Compiles a kernel from a build script. All build scripts share one target folder, so the
//! kernel's dependencies are compiled once for all kernels, profiles and cargo commands.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cargo;
use crate::error::{Result, at};
use crate::os::{read, variable, write};
use crate::sources::Crates;
use crate::wrapper::{Features, PROJECT_LINK, Wrapper};

/// Finds the crates from the running build script. `user` is relative to that script's package.
pub(crate) fn find_crates(user: Option<&Path>) -> Result<Crates> {
    // Cargo keeps a build script's output when a project moves, so the folder that a dependency
    // announced may be out of date. A path in the dependent's manifest never is.
    let find = |dependent: &Path, name: &str, announced: String| {
        let package = cargo::package(dependent).unwrap_or_default();
        let dependency = cargo::dependencies(&package).find(|d| d["name"] == name);
        PathBuf::from(dependency.and_then(|d| d["path"].as_str()).unwrap_or(&announced))
    };
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
    let kernel = find(&package, "aicpu-kernel", variable("DEP_AICPU_KERNEL_SOURCE")?);
    let shared = find(&kernel, "aicpu-shared", variable("DEP_AICPU_KERNEL_SHARED_SOURCE")?);
    let user = user.map(|folder| package.join(folder));
    let user = user.map(|folder| folder.canonicalize().map_err(at(&folder))).transpose()?;
    Ok(Crates { kernel, shared, user })
}

/// Compiles the crates into the static library `archive`, and tells cargo what to watch.
pub(crate) fn static_library(crates: &Crates, features: &Features, archive: &Path) -> Result {
    let out = PathBuf::from(variable("OUT_DIR")?);
    let target_dir = target_dir(&out)?;
    // Every build script writes its wrapper into the same folder, so they take turns.
    let turn = File::open(&target_dir).map_err(at(&target_dir))?;
    turn.lock().map_err(at(&target_dir))?;
    let folder = target_dir.join("wrapper");
    let project = find_project(&target_dir)?;
    // The outer build's versions are the ones that were tested and have been downloaded.
    let versions = project.as_ref().map(|project| read(&project.join("Cargo.lock")));
    write(&folder.join("Cargo.lock"), versions.transpose()?.unwrap_or_default())?;

    let link = project.filter(|project| target_dir.starts_with(project));
    let link = link.and_then(|project| ProjectLink::new(project, &folder));
    let paths = link.as_ref().and_then(|link| link.relative(crates)).unwrap_or(crates.clone());
    let user = crates.user.as_deref().map(cargo::package).transpose()?.unwrap_or_default();
    let mut cargo = cargo_that_renames(&paths, &crates.short_names(), &folder)?;
    // The project's cargo configuration applies here, even if the target folder is elsewhere.
    cargo.current_dir(&out);
    let wrapper = Wrapper { folder: &folder, crates: &paths, user: &user, features };
    let built = wrapper.build("", cargo, &variable("TARGET")?, &target_dir)?;

    let listing = String::from_utf8_lossy(&read(&built.with_extension("d"))?).replace("\\ ", "\0");
    let inputs = listing.split_whitespace().skip(1).map(|path| path.replace('\0', " "));
    let inputs = inputs.flat_map(fs::canonicalize).filter(|path| !path.starts_with(&target_dir));
    let manifest = crates.user.as_ref().map(|folder| folder.join("Cargo.toml"));
    for input in crates.folders().map(|folder| folder.join("src")).chain(manifest).chain(inputs) {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    write(archive, read(&built)?)
}

/// Creates the shared target folder: `AICPU_KERNEL_TARGET_DIR`, or one in the outer target folder.
fn target_dir(out: &Path) -> Result<PathBuf> {
    // `out` is `TARGET/PROFILE/build/PACKAGE/out`.
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let outer = build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out);
    let folder = env::var_os("AICPU_KERNEL_TARGET_DIR");
    let folder = folder.map_or(outer.join("aicpu-kernels"), PathBuf::from);
    fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).map_err(at(&folder))
}

/// The folder of the outer build's `Cargo.lock`. A vendored crate may have a lock file of its own,
/// so one whose folder also holds the target folder comes before the nearest.
fn find_project(target_dir: &Path) -> Result<Option<PathBuf>> {
    let package = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
    let locked = package.ancestors().filter(|folder| folder.join("Cargo.lock").exists());
    Ok(locked.min_by_key(|folder| !target_dir.starts_with(folder)).map(Path::to_owned))
}

/// A symbolic link from the wrapper's folder to the project, which exists during one build.
///
/// Cargo identifies a crate by its absolute path, unless it is inside the workspace's folder.
/// Reached through this link, the project's crates stay compiled when the project moves.
struct ProjectLink<'a> {
    project: PathBuf,
    folder: &'a Path,
}

impl<'a> ProjectLink<'a> {
    fn new(project: PathBuf, folder: &'a Path) -> Option<Self> {
        // A build that was killed leaves its link.
        _ = fs::remove_file(folder.join(PROJECT_LINK));
        symlink(&project, folder.join(PROJECT_LINK)).ok().map(|()| Self { project, folder })
    }

    /// The crates' paths through the link, unless a crate or a path dependency leads outside it.
    fn relative(&self, crates: &Crates) -> Option<Crates> {
        let linked = |path: &Path| {
            Some(Path::new(PROJECT_LINK).join(path.strip_prefix(&self.project).ok()?))
        };
        let (kernel, shared) = (linked(&crates.kernel)?, linked(&crates.shared)?);
        let Some(user) = &crates.user else { return Some(Crates { kernel, shared, user: None }) };
        let user = linked(user)?;
        let package = cargo::package(&self.folder.join(&user)).ok()?;
        let ours = [&kernel, &shared].map(|path| self.folder.join(path));
        let mut paths = cargo::dependencies(&package).filter_map(|d| d["path"].as_str());
        let crates = Crates { kernel, shared, user: Some(user) };
        paths.all(|path| ours.contains(&path.into())).then_some(crates)
    }
}

impl Drop for ProjectLink<'_> {
    fn drop(&mut self) {
        _ = fs::remove_file(self.folder.join(PROJECT_LINK));
    }
}

/// A cargo whose rustc records the folders in `paths` under their `names`, so that panics and
/// traces do not name the machine that built them. A script adds the flags, because in `RUSTFLAGS`
/// they would rebuild every dependency for each kernel and after each move.
fn cargo_that_renames(paths: &Crates, names: &Crates, folder: &Path) -> Result<Command> {
    let flag = |(path, name): (&PathBuf, &PathBuf)| {
        format!("--remap-path-prefix={}={}\n", path.display(), name.display())
    };
    let script = folder.join("rustc");
    let flags = String::from_iter(paths.folders().zip(names.folders()).map(flag));
    write(&script.with_extension("flags"), flags)?;
    write(&script, "#!/bin/sh\nexec ${OUTER_WRAPPER:+\"$OUTER_WRAPPER\"} \"$@\" \"@$0.flags\"\n")?;
    fs::set_permissions(&script, Permissions::from_mode(0o755)).map_err(at(&script))?;
    let mut cargo = cargo::command();
    cargo.env("OUTER_WRAPPER", env::var_os("RUSTC_WRAPPER").unwrap_or_default());
    cargo.env("RUSTC_WRAPPER", script);
    Ok(cargo)
}
