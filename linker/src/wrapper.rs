//! The generated crate that turns a kernel into a static library. It sets the profile that a
//! kernel needs, and works wherever cargo has put the sources.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cargo;
use crate::error::Result;
use crate::os::{run, write};
use crate::sources::Crates;

/// The name of the symbolic link from the wrapper's folder to the user's project. The wrapper's
/// workspace excludes it.
pub(crate) const PROJECT_LINK: &str = "project";

/// One codegen unit under LTO lets the optimiser remove every panic that cannot happen. For macros
/// and build scripts, one unit takes the least processor time.
const PROFILE: &str = "[profile.release]\npanic = \"abort\"\nlto = true\ncodegen-units = 1\n\
                       build-override.codegen-units = 1\n";

/// The cargo features of the crates in a kernel library.
#[derive(Clone, Debug, Default)]
pub(crate) struct Features {
    /// Those of `aicpu-kernel`.
    pub kernel: BTreeSet<&'static str>,
    /// Those of the user's crate, beside its default ones.
    pub user: BTreeSet<String>,
}

pub(crate) struct Wrapper<'a> {
    /// Where the wrapper is written. Relative paths in `crates` start here.
    pub folder: &'a Path,
    pub crates: &'a Crates,
    /// The user's crate as `cargo metadata` reports it, or null.
    pub user: &'a Value,
    pub features: &'a Features,
}

impl Wrapper<'_> {
    /// Writes the crate, compiles it, and returns the path of the static library.
    ///
    /// The package is named by a hash of its content and of `id`. So in a shared target folder,
    /// equal kernels are compiled once and different ones do not overwrite each other.
    pub fn build(&self, id: &str, mut cargo: Command, target: &str, dir: &Path) -> Result<PathBuf> {
        let dependencies = self.dependencies();
        let package = format!("kernel_{:.16x}", Sha256::digest(format!("{dependencies}{id}")));
        let manifest = format!(
            "[package]\nname = \"{package}\"\nversion = \"0.0.0\"\nedition = \"2024\"\n\
             [lib]\npath = \"{package}.rs\"\ncrate-type = [\"staticlib\"]\n\
             [workspace]\nexclude = [\"{PROJECT_LINK}\"]\n{PROFILE}{dependencies}"
        );
        let kind = if self.features.kernel.contains("hcomm") { "hcomm_library" } else { "library" };
        let user = if self.crates.user.is_some() { "extern crate user;\n" } else { "" };
        let source = format!("#![no_std]\naicpu_kernel::{kind}!();\n{user}");
        write(&self.folder.join(format!("{package}.rs")), source)?;
        write(&self.folder.join("Cargo.toml"), manifest)?;

        cargo.args(["build", "--quiet", "--release", "--target", target, "--manifest-path"]);
        cargo.arg(self.folder.join("Cargo.toml"));
        run(cargo.env("CARGO_TARGET_DIR", dir).env("CARGO_BUILD_BUILD_DIR", dir))?;
        Ok(dir.join(target).join(format!("release/lib{package}.a")))
    }

    /// The manifest's dependencies. A patch makes the user's crate use the same `aicpu-kernel`.
    fn dependencies(&self) -> String {
        // A JSON string or list of strings is also valid TOML.
        let path = |folder: &Path| format!("path = {}", json!(folder.to_string_lossy()));
        let (kernel, shared) = (path(&self.crates.kernel), path(&self.crates.shared));
        let features = json!(self.features.kernel);
        let mut text =
            format!("[dependencies]\naicpu-kernel = {{ {kernel}, features = {features} }}\n");
        if let Some(user) = self.crates.user.as_deref().map(path) {
            let (name, features) = (&self.user["name"], json!(self.features.user));
            text += &format!("user = {{ package = {name}, {user}, features = {features} }}\n");
        }
        let origin = json!(kernel_repository(self.user).unwrap_or("crates-io"));
        text + &format!(
            "[patch.{origin}]\naicpu-kernel = {{ {kernel} }}\naicpu-shared = {{ {shared} }}\n"
        )
    }
}

/// The git URL from which a package takes `aicpu-kernel`, if it does.
fn kernel_repository(package: &Value) -> Option<&str> {
    let kernel = cargo::dependencies(package).find(|d| d["name"] == "aicpu-kernel")?;
    kernel["source"].as_str()?.strip_prefix("git+")?.split(['?', '#']).next()
}
