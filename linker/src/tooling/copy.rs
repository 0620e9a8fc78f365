//! Copies a crate so that it builds outside its workspace.

use std::io;
use std::path::Path;

use toml::{Table, Value};

use crate::error::{Result, at};
use crate::os::read;
use crate::sources::{Files, source_files};

/// Reads the crate in `folder`, without its tests, benchmarks and examples. `place` returns the
/// relative path of each dependency that is copied too.
pub fn copy_crate(folder: &Path, place: impl Fn(&str) -> Option<String>) -> Result<Files> {
    let mut files = source_files(folder)?;
    if folder.join("src/tests/mod.rs").exists() {
        // rustfmt follows `mod tests` whatever the configuration.
        files.insert("src/tests/mod.rs".into(), b"//! Left out of this copy.\n".into());
    }
    let script = folder.join("build.rs");
    if script.exists() {
        files.insert("build.rs".into(), read(&script)?);
    }
    let path = folder.join("Cargo.toml");
    let manifest = manifest(&path, place).map_err(at(&path))?;
    files.insert("Cargo.toml".into(), manifest.to_string().into());
    Ok(files)
}

/// The manifest at `path`, with what it inherits from its workspace filled in.
fn manifest(path: &Path, place: impl Fn(&str) -> Option<String>) -> io::Result<Table> {
    let resolved = cargo_toml::Manifest::from_path(path).map_err(io::Error::other)?;
    let mut manifest = Table::try_from(resolved).map_err(io::Error::other)?;
    let kept =
        ["package", "features", "lib", "bin", "dependencies", "build-dependencies", "target"];
    manifest.retain(|key, _| kept.contains(&key));
    for (key, section) in &mut manifest {
        let Some(section) = section.as_table_mut() else { continue };
        match key.as_str() {
            "package" => {
                section.retain(|key, _| !["readme", "resolver", "workspace"].contains(&key))
            }
            "lib" => {
                section.remove("edition");
                section.extend(["test", "doctest", "bench"].map(|key| (key.into(), false.into())));
            }
            "dependencies" | "build-dependencies" => {
                for (name, dependency) in section {
                    relocate(name, dependency, &place)?;
                }
            }
            _ => {}
        }
    }
    Ok(manifest)
}

/// Points a dependency at its copy, if it has one.
fn relocate(
    name: &str,
    dependency: &mut Value,
    place: impl Fn(&str) -> Option<String>,
) -> io::Result<()> {
    let mut details = dependency.as_table().cloned().unwrap_or_default();
    match place(details.get("package").and_then(Value::as_str).unwrap_or(name)) {
        Some(path) => {
            details.retain(|key, _| {
                ["package", "features", "default-features", "optional"].contains(&key)
            });
            details.insert("path".into(), path.into());
            *dependency = details.into();
        }
        None if details.contains_key("path") => {
            return Err(io::Error::other(format!(
                "the path dependency {name} cannot be packaged: make it a module of this crate"
            )));
        }
        None => {}
    }
    Ok(())
}
