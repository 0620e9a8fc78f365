//! A reproducible build for a device, outside any build script.
//!
//! Cargo hashes a crate's path into its symbols, unless the crate is inside the workspace. So the
//! crates are copied there.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::{Architecture, Object};
use serde_json::Value;

use super::copy_crate;
use crate::sources::Crates;
use crate::{Build, Error, at, c_compiler, check, compile, link, run};

/// The Rust standard library and the C compiler of a target.
pub struct Toolchain {
    target: String,
    host: String,
    compiler: Command,
}

impl Toolchain {
    /// The error has the command that installs what is missing.
    pub fn find(target: &str) -> Result<Self, Error> {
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
            return Err(missing(
                format!("Rust's standard library for {target}"),
                format!("rustup target add {target}"),
            ));
        }
        let host = rustc("host-tuple")?;
        let compiler = c_compiler(
            cc::Build::new()
                .target(target)
                .host(&host)
                .opt_level(0)
                .debug(false)
                .cargo_warnings(false),
        )?;
        if run(Command::new(compiler.get_program()).arg("--version")).is_err() {
            let packages = match target {
                _ if target == host => "gcc",
                _ if target.starts_with("aarch64") => "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
                _ => "gcc-x86-64-linux-gnu libc6-dev-amd64-cross",
            };
            return Err(missing(
                format!("the linker {}", compiler.get_program().display()),
                format!("apt-get install {packages}"),
            ));
        }
        Ok(Self { target: target.into(), host, compiler })
    }
}

/// A kernel library to build.
pub struct DeviceBuild {
    build: Build,
    crates: Crates,
    /// What `cargo metadata` says of the user's crate.
    user: Value,
    lock: PathBuf,
}

impl DeviceBuild {
    /// The built-in entry points alone, from our crates in `sources`.
    pub fn standard(name: &str, sources: &Path) -> Self {
        let crates =
            Crates { kernel: sources.join("kernel"), shared: sources.join("shared"), user: None };
        Self {
            build: Build::new(name),
            crates,
            user: Value::Null,
            lock: sources.join("Cargo.lock"),
        }
    }

    /// The kernel crate in `folder`, with the `aicpu-kernel` and the versions that its project uses.
    pub fn of_crate(folder: &Path, toolchain: &Toolchain) -> Result<Self, Error> {
        let manifest = folder.join("Cargo.toml");
        fs::metadata(&manifest).map_err(at(&manifest))?;
        let folder = folder.canonicalize().map_err(at(folder))?;
        let (all, user) = compile::metadata(&folder, &["--filter-platform", &toolchain.host])?;
        let no_kernel = || {
            let reason = "it is not a kernel crate: a library that depends on aicpu-kernel, and not on aicpu";
            at(&folder)(std::io::Error::other(reason))
        };
        let needs =
            |name| items(&user["dependencies"]).any(|d| d["name"] == name && d["kind"].is_null());
        let library =
            items(&user["targets"]).find(|target| items(&target["kind"]).any(|kind| kind == "lib"));
        let name = library.and_then(|library| library["name"].as_str());
        let name =
            name.filter(|_| needs("aicpu-kernel") && !needs("aicpu")).ok_or_else(no_kernel)?;
        let folder_of = |name| {
            let package = items(&all["packages"]).find(|package| package["name"] == name)?;
            Some(Path::new(package["manifest_path"].as_str()?).parent()?.to_owned())
        };
        Ok(Self {
            build: Build::new(name).kernel_crate(&folder),
            crates: Crates {
                kernel: folder_of("aicpu-kernel").ok_or_else(no_kernel)?,
                shared: folder_of("aicpu-shared").ok_or_else(no_kernel)?,
                user: Some(folder.clone()),
            },
            lock: Path::new(all["workspace_root"].as_str().unwrap_or_default()).join("Cargo.lock"),
            user,
        })
    }

    /// The library's name.
    pub fn name(&self) -> &str {
        &self.build.name
    }

    /// Builds in the empty folder `work`, and gives the checked library.
    pub fn run(self, traced: bool, toolchain: Toolchain, work: &Path) -> Result<Vec<u8>, Error> {
        let features = if traced { self.build.traced() } else { self.build }.kernel_features;
        let digest = self.crates.digest()?;
        // These are the names that a build script's library has for its files.
        let copies = Crates {
            kernel: "aicpu-kernel".into(),
            shared: "aicpu-shared".into(),
            user: self
                .crates
                .user
                .as_ref()
                .map(|folder| folder.file_name().unwrap_or_default().into()),
        };
        for (folder, copy) in self.crates.folders().zip(copies.folders()) {
            stage(folder, &work.join(copy), &digest)?;
        }
        fs::copy(&self.lock, work.join("Cargo.lock")).map_err(at(&self.lock))?;
        let package = format!("device_{digest}_{}", features.len());
        compile::write_wrapper(&package, &copies, &self.user, &features, work)?;

        let home = env::var_os("CARGO_HOME")
            .map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from);
        let mut cargo = compile::cargo();
        cargo.env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("--remap-path-prefix={}=cargo", home.display()),
        );
        let archive = compile::build_wrapper(cargo, &package, &toolchain.target, work)?;
        let path = work.join("library.so");
        link(toolchain.compiler, &archive, &digest, work, &path)?;
        let library = fs::read(&path).map_err(at(&path))?;
        check(&library)?;
        check_machine(&library, &toolchain.target).map(|()| library)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn stage(folder: &Path, copy: &Path, digest: &str) -> Result<(), Error> {
    let place =
        |name: &str| ["aicpu-kernel", "aicpu-shared"].contains(&name).then(|| format!("../{name}"));
    for (name, mut bytes) in copy_crate(folder, place)? {
        let path = copy.join(&name);
        if name == "Cargo.toml" {
            // In a shared target folder, copies of other sources must be other packages.
            let manifest = toml::from_slice::<toml::Value>(&bytes);
            let mut manifest = manifest.map_err(std::io::Error::other).map_err(at(&path))?;
            if let Some(package) = manifest.get_mut("package").and_then(toml::Value::as_table_mut) {
                package.insert("version".into(), format!("0.0.0+{digest}").into());
            }
            bytes = manifest.as_table().map(ToString::to_string).unwrap_or_default().into();
        }
        fs::create_dir_all(path.parent().unwrap_or(copy))
            .and_then(|()| fs::write(&path, bytes))
            .map_err(at(&path))?;
    }
    Ok(())
}

fn check_machine(library: &[u8], target: &str) -> Result<(), Error> {
    let found =
        object::File::parse(library).map_or(Architecture::Unknown, |elf| elf.architecture());
    match (found, target.split('-').next()) {
        (Architecture::Aarch64, Some("aarch64")) | (Architecture::X86_64, Some("x86_64")) => Ok(()),
        _ => Err(Error::Unfit(vec![format!("it is for {found:?}, not for {target}")])),
    }
}
