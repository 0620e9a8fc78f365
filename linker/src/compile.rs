//! Compiles a kernel through a generated wrapper crate, which sets the profile that it needs and
//! works wherever cargo has put the sources.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::sources::Crates;
use crate::{Error, at, run, variable, write};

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

pub(crate) fn static_library(
    crates: &Crates,
    features: &[String],
    work: &Path,
) -> Result<PathBuf, Error> {
    fs::create_dir_all(work).map_err(at(work))?;
    // Wrappers may share a target folder, where equal names would overwrite each other.
    let mut hasher = DefaultHasher::new();
    work.hash(&mut hasher);
    let package = format!("kernel_{:016x}", hasher.finish());
    let mut user = Value::Null;
    if let Some(folder) = &crates.user {
        println!("cargo::rerun-if-changed={}", folder.join("Cargo.toml").display());
        user = metadata(folder, &["--no-deps"])?.1;
    }
    write_wrapper(&package, crates, &user, features, work)?;

    // The outer build's versions are the ones that were tested and have been downloaded.
    let outer = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
    if let Some(lock) =
        outer.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists())
    {
        fs::copy(&lock, work.join("Cargo.lock")).map_err(at(&lock))?;
    }
    let mut cargo = cargo();
    cargo.current_dir(work).env("CARGO_ENCODED_RUSTFLAGS", renamed_paths(crates));
    let archive = build_wrapper(cargo, &package, &variable("TARGET")?, work)?;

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

/// `user` is what `cargo metadata` says of the user's crate.
pub(crate) fn write_wrapper(
    package: &str,
    crates: &Crates,
    user: &Value,
    features: &[String],
    work: &Path,
) -> Result<(), Error> {
    // A JSON string or list of strings is also one in TOML.
    let [kernel, shared] =
        [&crates.kernel, &crates.shared].map(|path| json!(path.to_string_lossy()));
    let library =
        if features.iter().any(|name| name == "hcomm") { "hcomm_library" } else { "library" };
    let features = json!(features);
    let mut manifest = format!(
        "[package]\nname = \"{package}\"\nversion = \"0.0.0\"\nedition = \"2024\"\n{PROFILE}\n\
         [dependencies]\naicpu-kernel = {{ path = {kernel}, features = {features} }}\n"
    );
    let mut source = format!("#![no_std]\naicpu_kernel::{library}!();\n");
    if let Some(folder) = &crates.user {
        let (name, path) = (&user["name"], json!(folder.to_string_lossy()));
        manifest += &format!("user = {{ package = {name}, path = {path} }}\n");
        source += "extern crate user;\n";
    }
    let origin = json!(kernel_repository(user).unwrap_or("crates-io"));
    manifest += &format!(
        "\n[patch.{origin}]\naicpu-kernel = {{ path = {kernel} }}\naicpu-shared = {{ path = {shared} }}\n"
    );
    write(&work.join("Cargo.toml"), &manifest)?;
    write(&work.join("lib.rs"), &source)
}

/// The git URL from which a package takes `aicpu-kernel`, if it does.
fn kernel_repository(package: &Value) -> Option<&str> {
    let kernel =
        package["dependencies"].as_array()?.iter().find(|d| d["name"] == "aicpu-kernel")?;
    kernel["source"].as_str()?.strip_prefix("git+")?.split(['?', '#']).next()
}

/// Gives the static library's path.
pub(crate) fn build_wrapper(
    mut cargo: Command,
    package: &str,
    target: &str,
    work: &Path,
) -> Result<PathBuf, Error> {
    let target_dir =
        env::var_os("AICPU_KERNEL_TARGET_DIR").map_or(work.join("target"), PathBuf::from);
    let target_dir = std::path::absolute(&target_dir).map_err(at(&target_dir))?;
    run(cargo
        .args(["build", "--quiet", "--release", "--target", target, "--manifest-path"])
        .arg(work.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(&target_dir))?;
    Ok(target_dir.join(target).join(format!("release/lib{package}.a")))
}

/// What `cargo metadata` says in `folder`: all of it, and the package that is there.
pub(crate) fn metadata(folder: &Path, flags: &[&str]) -> Result<(Value, Value), Error> {
    let output =
        run(cargo().current_dir(folder).args(["metadata", "--format-version=1"]).args(flags))?;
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
    let package = package.cloned().ok_or_else(missing)?;
    Ok((metadata, package))
}

/// Panics and traced builds name files, and should not name the machine that built them.
fn renamed_paths(crates: &Crates) -> String {
    let mut flags = format!("--remap-path-prefix={}=aicpu-kernel", crates.kernel.display());
    if let Some(folder) = &crates.user {
        let name = folder.file_name().unwrap_or_default();
        flags += &format!("\x1f--remap-path-prefix={}={}", folder.display(), name.display());
    }
    flags
}

/// Cargo without the outer build's flags and wrappers, such as clippy or coverage.
pub(crate) fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.env("DEFMT_LOG", "debug");
    command.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("RUSTFLAGS");
    command
}
