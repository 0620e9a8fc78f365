//! Builds a kernel for a device, reproducibly and outside any build script.
//!
//! Cargo hashes a crate's path into its symbols, unless the crate is inside the workspace. So the
//! crates are copied there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::{Architecture, Object};
use serde_json::Value;

use super::copy::copy_crate;
use crate::builder::Build;
use crate::cargo::{self, items};
use crate::check::check;
use crate::error::{Error, Result, at};
use crate::link;
use crate::os::{read, run, write};
use crate::sources::Crates;
use crate::wrapper::Wrapper;

/// The Rust standard library and the C compiler of a target.
pub struct Toolchain {
    pub(super) target: String,
    pub(super) host: String,
    pub(super) compiler: Command,
}

impl Toolchain {
    /// Finds both for `target`. If one is missing, the error has the command that installs it.
    pub fn find(target: &str) -> Result<Self> {
        let missing = |what: String, command: String| Error::MissingTool { what, command };
        let rustc = |request: &str| {
            let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
            match run(rustc.args(["--target", target, "--print", request])) {
                Err(Error::Io { .. }) => {
                    Err(missing("Rust".into(), "rustup default stable".into()))
                }
                other => other.map(|text| String::from_utf8_lossy(&text).trim().to_owned()),
            }
        };
        if !Path::new(&rustc("target-libdir")?).is_dir() {
            let what = format!("Rust's standard library for {target}");
            return Err(missing(what, format!("rustup target add {target}")));
        }
        let host = rustc("host-tuple")?;
        let mut choice = cc::Build::new();
        choice.target(target).host(&host).opt_level(0).debug(false).cargo_warnings(false);
        let compiler = link::c_compiler(&mut choice)?;
        if run(Command::new(compiler.get_program()).arg("--version")).is_err() {
            let packages = match target {
                _ if target == host => "gcc",
                _ if target.starts_with("aarch64") => "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
                _ => "gcc-x86-64-linux-gnu libc6-dev-amd64-cross",
            };
            let what = format!("the linker {}", compiler.get_program().display());
            return Err(missing(what, format!("apt-get install {packages}")));
        }
        Ok(Self { target: target.into(), host, compiler })
    }
}

/// A kernel library to build for a package.
pub struct DeviceBuild {
    build: Build,
    crates: Crates,
    /// The user's crate as `cargo metadata` reports it, or null.
    user: Value,
    lock: PathBuf,
    /// Cargo's target folder, if it is not to be in the work folder.
    target_dir: Option<PathBuf>,
}

impl DeviceBuild {
    /// Describes the standard kernel, from our crates in `sources`.
    pub fn standard(name: &str, sources: &Path) -> Self {
        let crates =
            Crates { kernel: sources.join("kernel"), shared: sources.join("shared"), user: None };
        let lock = sources.join("Cargo.lock");
        Self { build: Build::new(name), crates, user: Value::Null, lock, target_dir: None }
    }

    /// Describes the kernel crate in `folder`, with the dependency versions that its project uses.
    pub fn of_crate(folder: &Path, toolchain: &Toolchain) -> Result<Self> {
        let KernelCrate { folder, name, all, user } =
            KernelCrate::read(folder, &["--filter-platform", &toolchain.host])?;
        let no_kernel = || not_a_kernel(&folder);
        let folder_of = |name| {
            let package = items(&all["packages"]).find(|package| package["name"] == name)?;
            Some(Path::new(package["manifest_path"].as_str()?).parent()?.to_owned())
        };
        Ok(Self {
            build: Build::new(&name).kernel_crate(&folder),
            crates: Crates {
                kernel: folder_of("aicpu-kernel").ok_or_else(no_kernel)?,
                shared: folder_of("aicpu-shared").ok_or_else(no_kernel)?,
                user: Some(folder.clone()),
            },
            lock: path(&all["workspace_root"]).join("Cargo.lock"),
            user,
            target_dir: None,
        })
    }

    /// Describes the kernel crate in `folder`, with our crates in `sources` in place of those that
    /// its manifest names. It is compiled where its project's build script compiles it, so the two
    /// share their dependencies.
    pub fn of_crate_on(folder: &Path, sources: &Path) -> Result<Self> {
        let KernelCrate { folder, name, all, user } = KernelCrate::read(folder, &["--no-deps"])?;
        let Self { build, crates, lock: our_lock, .. } = Self::standard(&name, sources);
        let lock = path(&all["workspace_root"]).join("Cargo.lock");
        Ok(Self {
            build: build.kernel_crate(&folder),
            crates: Crates { user: Some(folder), ..crates },
            user,
            lock: if lock.exists() { lock } else { our_lock },
            target_dir: Some(path(&all["target_directory"]).join("aicpu-kernels")),
        })
    }

    /// The table `package.metadata` of the kernel crate's manifest, or null.
    pub fn metadata(&self) -> &Value {
        &self.user["metadata"]
    }

    /// A work folder in the project's target folder, with a name that changes with the sources.
    /// Cargo compiles nothing when [`run`](Self::run) is given it again.
    pub fn lasting_work_folder(&self) -> Result<PathBuf> {
        let digest = self.crates.digest(&self.build.features.user)?;
        Ok(self.target_dir.clone().unwrap_or_default().join("copies").join(digest))
    }

    /// Enables cargo features of the kernel crate, as [`Build::features`] does.
    pub fn features(self, features: &[String]) -> Result<Self> {
        let build = self.build.features(features);
        build.check_features().map(|()| Self { build, ..self })
    }

    /// The library's name.
    pub fn name(&self) -> &str {
        &self.build.name
    }

    /// Builds in the folder `work`, which holds nothing else, and returns the checked library.
    pub fn run(self, traced: bool, toolchain: Toolchain, work: &Path) -> Result<Vec<u8>> {
        let features = if traced { self.build.traced() } else { self.build }.features;
        let (digest, copies) = (self.crates.digest(&features.user)?, self.crates.short_names());
        for (folder, copy) in self.crates.folders().zip(copies.folders()) {
            write_copy(folder, &work.join(copy), &digest)?;
        }
        write(&work.join("Cargo.lock"), read(&self.lock)?)?;
        let dir = env::var_os("AICPU_KERNEL_TARGET_DIR").map(PathBuf::from).or(self.target_dir);
        let dir = dir.unwrap_or(work.join("target"));
        let dir = std::path::absolute(&dir).map_err(at(&dir))?;
        let wrapper =
            Wrapper { folder: work, crates: &copies, user: &self.user, features: &features };
        let archive = wrapper.build(&digest, cargo::command(), &toolchain.target, &dir)?;
        let library = link::kernel(toolchain.compiler, &archive, &digest, work)?;
        check(&library)?;
        check_machine(&library, &toolchain.target).map(|()| library)
    }
}

/// A user's kernel crate.
struct KernelCrate {
    folder: PathBuf,
    /// The name of its library.
    name: String,
    /// The whole report of `cargo metadata`, and its part on this crate.
    all: Value,
    user: Value,
}

impl KernelCrate {
    /// Runs `cargo metadata` with `flags`, and refuses any other kind of crate.
    fn read(folder: &Path, flags: &[&str]) -> Result<Self> {
        let manifest = folder.join("Cargo.toml");
        fs::metadata(&manifest).map_err(at(&manifest))?;
        let folder = folder.canonicalize().map_err(at(folder))?;
        let (all, user) = cargo::metadata(&folder, flags)?;
        let needs =
            |name| items(&user["dependencies"]).any(|d| d["name"] == name && d["kind"].is_null());
        let library =
            items(&user["targets"]).find(|target| items(&target["kind"]).any(|kind| kind == "lib"));
        let name = library.and_then(|library| library["name"].as_str());
        let name = name.filter(|_| needs("aicpu-kernel") && !needs("aicpu"));
        Ok(Self { name: name.ok_or_else(|| not_a_kernel(&folder))?.into(), folder, all, user })
    }
}

fn not_a_kernel(folder: &Path) -> Error {
    let reason =
        "it is not a kernel crate: a library that depends on aicpu-kernel, and not on aicpu";
    at(folder)(std::io::Error::other(reason))
}

fn path(text: &Value) -> &Path {
    Path::new(text.as_str().unwrap_or_default())
}

fn write_copy(folder: &Path, copy: &Path, digest: &str) -> Result {
    let place =
        |name: &str| ["aicpu-kernel", "aicpu-shared"].contains(&name).then(|| format!("../{name}"));
    for (name, mut bytes) in copy_crate(folder, place)? {
        let path = copy.join(&name);
        if name == "Cargo.toml" {
            // In a shared target folder, copies of different sources must be different packages.
            let manifest = toml::from_slice::<toml::Table>(&bytes);
            let mut manifest = manifest.map_err(std::io::Error::other).map_err(at(&path))?;
            if let Some(package) = manifest.get_mut("package").and_then(toml::Value::as_table_mut) {
                package.insert("version".into(), format!("0.0.0+{digest}").into());
            }
            bytes = manifest.to_string().into();
        }
        write(&path, bytes)?;
    }
    Ok(())
}

fn check_machine(library: &[u8], target: &str) -> Result {
    let found =
        object::File::parse(library).map_or(Architecture::Unknown, |elf| elf.architecture());
    match (found, target.split('-').next()) {
        (Architecture::Aarch64, Some("aarch64")) | (Architecture::X86_64, Some("x86_64")) => Ok(()),
        _ => Err(Error::Unfit(vec![format!("it is for {found:?}, not for {target}")])),
    }
}
