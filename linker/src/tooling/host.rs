//! Builds a crate into a shared library for the host of a job.

use std::env;
use std::io;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSection};
use serde_json::Value;

use super::device::Toolchain;
use crate::cargo::{self, items};
use crate::error::{Result, at};
use crate::os::{read, run, write};

/// Where `aicpu::export!` puts the C header.
const HEADER_SECTION: &str = ".aicpu_header";

/// A shared library to build.
pub struct HostBuild {
    cargo: Command,
    name: String,
    /// The package, as cargo's messages name it.
    id: Value,
    link_arguments: Vec<String>,
    toolchain: Toolchain,
}

impl HostBuild {
    /// Describes the library crate in `folder`. It is built with its project's own configuration
    /// and release profile.
    pub fn of_crate(folder: &Path, toolchain: Toolchain) -> Result<Self> {
        let manifest = folder.join("Cargo.toml");
        let manifest = manifest.canonicalize().map_err(at(&manifest))?;
        let folder = manifest.parent().unwrap_or(folder);
        let package = cargo::package(folder)?;
        let is_library = |kind: &Value| ["lib", "rlib", "cdylib"].iter().any(|name| kind == name);
        let library = items(&package["targets"]).find(|it| items(&it["kind"]).any(is_library));
        let name = library.and_then(|library| library["name"].as_str());
        let name = name.ok_or_else(|| at(folder)(io::Error::other("it is not a library crate")))?;

        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(folder).args(["rustc", "--quiet", "--release", "--lib"]);
        cargo.args(["--crate-type=cdylib", "--message-format=json-render-diagnostics"]);
        if toolchain.target != toolchain.host {
            let linker = toolchain.target.to_uppercase().replace('-', "_");
            let linker = format!("CARGO_TARGET_{linker}_LINKER");
            if env::var_os(&linker).is_none() {
                cargo.env(linker, toolchain.compiler.get_program());
            }
            cargo.args(["--target", &toolchain.target]);
        }
        let link_arguments = vec![format!("-Wl,-soname,lib{name}.so")];
        let id = package["id"].clone();
        Ok(Self { cargo, name: name.into(), id, link_arguments, toolchain })
    }

    /// The library's name, without `lib` and `.so`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes the library load `file`, which need not exist here. The linker gets an empty library
    /// of that name, in the folder `work`.
    pub fn needs(mut self, file: &str, work: &Path) -> Result<Self> {
        let (source, stub) = (work.join("empty.c"), work.join(file));
        write(&source, "")?;
        let compiler = &self.toolchain.compiler;
        let mut cc = Command::new(compiler.get_program());
        cc.args(compiler.get_args()).args(["-shared", "-nostdlib", &format!("-Wl,-soname,{file}")]);
        run(cc.arg(source).arg("-o").arg(&stub))?;
        self.link_arguments.extend(["-Wl,--no-as-needed".into(), stub.display().to_string()]);
        Ok(self)
    }

    /// Builds the library, and returns its bytes.
    pub fn run(mut self) -> Result<Vec<u8>> {
        let flags = self.link_arguments.iter().map(|argument| format!("-Clink-arg={argument}"));
        let output = run(self.cargo.arg("--").args(flags))?;
        let messages = serde_json::Deserializer::from_slice(&output).into_iter::<Value>().flatten();
        let own = Vec::from_iter(messages.filter(|message| message["package_id"] == self.id));
        let files = own.iter().flat_map(|message| items(&message["filenames"]));
        let library = files.flat_map(Value::as_str).find(|file| file.ends_with(".so"));
        let missing = || at(Path::new(&self.name))(io::Error::other("cargo built no library"));
        read(Path::new(library.ok_or_else(missing)?))
    }
}

/// Returns the C header of a library that uses `aicpu::export!`.
pub fn c_header(library: &[u8]) -> Option<&[u8]> {
    object::File::parse(library).ok()?.section_by_name(HEADER_SECTION)?.data().ok()
}
