//! Runs the nested cargo that compiles a kernel, and asks cargo about packages.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::error::{Error, Result};
use crate::os::run;

/// Cargo without the outer build's flags and workspace wrapper, such as those of coverage or clippy.
///
/// The flags are the same for every kernel, since a change would rebuild all dependencies. They
/// keep the home folder's name out of the library.
pub(crate) fn command() -> Command {
    let default_home = || env::home_dir().unwrap_or_default().join(".cargo");
    let home = env::var_os("CARGO_HOME").map_or_else(default_home, PathBuf::from);
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("--remap-path-prefix={}=cargo", home.display()));
    cargo.env("DEFMT_LOG", "debug").env_remove("RUSTC_WORKSPACE_WRAPPER");
    // These are meant for the host's code, and a kernel fails its checks with another profile.
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_RELEASE_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// What `cargo metadata` reports for the package in `folder`: the whole report, and that package.
pub(crate) fn metadata(folder: &Path, flags: &[&str]) -> Result<(Value, Value)> {
    let manifest = folder.join("Cargo.toml");
    let mut cargo = command();
    cargo.args(["metadata", "--format-version=1", "--manifest-path"]).arg(&manifest).args(flags);
    let report: Value =
        serde_json::from_slice(&run(cargo.current_dir(folder))?).unwrap_or_default();
    let is_wanted = |package: &&Value| package["manifest_path"].as_str() == manifest.to_str();
    let package = items(&report["packages"]).find(is_wanted).cloned();
    let output = format!("{} is not a package", manifest.display());
    Ok((report, package.ok_or(Error::Tool { program: "cargo metadata".into(), output })?))
}

/// The manifest in `folder`, as `cargo metadata` reports it. No dependency is resolved.
pub(crate) fn package(folder: &Path) -> Result<Value> {
    Ok(metadata(folder, &["--no-deps"])?.1)
}

/// A package's dependencies, without those that only its tests have.
pub(crate) fn dependencies(package: &Value) -> impl Iterator<Item = &Value> {
    items(&package["dependencies"]).filter(|dependency| dependency["kind"] != "dev")
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
