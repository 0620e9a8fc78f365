//! Compiles a kernel through a generated wrapper crate, which sets the profile that it needs and
//! works wherever cargo has put the sources.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::{Build, Error, at, run, variable, write};

/// One codegen unit under LTO lets the optimiser remove every panic that cannot happen.
const PROFILE: &str = r#"
[lib]
path = "lib.rs"
crate-type = ["staticlib"]

[profile.release]
panic = "abort"
lto = true
codegen-units = 1

[workspace]
"#;

pub(crate) fn static_library(build: &Build, work: &Path) -> Result<PathBuf, Error> {
    fs::create_dir_all(work).map_err(at(work))?;
    let package = write_wrapper(build, work)?;
    let target = variable("TARGET")?;
    let target_dir =
        env::var_os("AICPU_KERNEL_TARGET_DIR").map_or(work.join("target"), PathBuf::from);
    run(cargo(work)?
        .env("CARGO_ENCODED_RUSTFLAGS", renamed_paths(build)?)
        .args(["build", "--quiet", "--release", "--target", &target, "--target-dir"])
        .arg(&target_dir))?;

    let archive = target_dir.join(target).join(format!("release/lib{package}.a"));
    let dependencies = archive.with_extension("d");
    let listing =
        fs::read_to_string(&dependencies).map_err(at(&dependencies))?.replace("\\ ", "\0");
    for source in
        listing.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " ")))
    {
        if !source.starts_with(work) {
            println!("cargo::rerun-if-changed={}", source.display());
        }
    }
    Ok(archive)
}

/// Gives the wrapper's name.
fn write_wrapper(build: &Build, work: &Path) -> Result<String, Error> {
    // Wrappers may share a target folder, where equal names would overwrite each other.
    let mut hasher = DefaultHasher::new();
    work.hash(&mut hasher);
    let package = format!("kernel_{:016x}", hasher.finish());

    // A JSON string or list of strings is also one in TOML.
    let kernel = json!(variable("DEP_AICPU_KERNEL_SOURCE")?);
    let shared = json!(variable("DEP_AICPU_KERNEL_SHARED_SOURCE")?);
    let features = json!(build.kernel_features);
    let mut manifest = format!(
        "[package]\nname = \"{package}\"\nversion = \"0.0.0\"\nedition = \"2024\"\n{PROFILE}\n\
         [patch.crates-io]\naicpu-kernel = {{ path = {kernel} }}\naicpu-shared = {{ path = {shared} }}\n\n\
         [dependencies]\naicpu-kernel = {{ path = {kernel}, features = {features} }}\n"
    );
    let mut source = String::from("#![no_std]\naicpu_kernel::library!();\n");
    let outer = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
    if let Some(folder) = &build.kernel_crate {
        let folder = outer.join(folder);
        let folder = folder.canonicalize().map_err(at(&folder))?;
        println!("cargo::rerun-if-changed={}", folder.join("Cargo.toml").display());
        let (name, path) = (package_name(&folder)?, json!(folder.to_string_lossy()));
        manifest += &format!("user = {{ package = {name}, path = {path} }}\n");
        source += "extern crate user;\n";
    }
    write(&work.join("Cargo.toml"), &manifest)?;
    write(&work.join("lib.rs"), &source)?;

    // The outer build's versions are the ones that were tested and have been downloaded.
    if let Some(lock) =
        outer.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists())
    {
        fs::copy(&lock, work.join("Cargo.lock")).map_err(at(&lock))?;
    }
    Ok(package)
}

fn package_name(folder: &Path) -> Result<Value, Error> {
    let output = run(cargo(folder)?.args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_slice(&output).unwrap_or_default();
    let manifest = folder.join("Cargo.toml");
    let package = metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|p| p["manifest_path"].as_str() == manifest.to_str());
    let missing = || Error::Tool {
        program: "cargo metadata".into(),
        output: format!("{} is not a package", manifest.display()),
    };
    package.map(|package| package["name"].clone()).ok_or_else(missing)
}

/// Panics and traced builds name files, and should not name the machine that built them.
fn renamed_paths(build: &Build) -> Result<String, Error> {
    let mut flags =
        format!("--remap-path-prefix={}=aicpu-kernel", variable("DEP_AICPU_KERNEL_SOURCE")?);
    if let Some(folder) = &build.kernel_crate {
        let folder = PathBuf::from(variable("CARGO_MANIFEST_DIR")?).join(folder);
        let folder = folder.canonicalize().map_err(at(&folder))?;
        let name = folder.file_name().unwrap_or_default();
        flags += &format!("\x1f--remap-path-prefix={}={}", folder.display(), name.display());
    }
    Ok(flags)
}

/// Cargo without the outer build's flags and wrappers, such as clippy or coverage.
fn cargo(folder: &Path) -> Result<Command, Error> {
    let mut command = Command::new(variable("CARGO")?);
    command.current_dir(folder).env("DEFMT_LOG", "debug");
    command.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("RUSTFLAGS");
    Ok(command)
}
