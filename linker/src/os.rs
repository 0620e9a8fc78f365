//! Environment variables, files and processes, with errors that name them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::error::{Error, Result, at};

pub(crate) fn variable(name: &'static str) -> Result<String> {
    env::var(name).map_err(|_| Error::MissingVariable(name))
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(at(path))
}

/// Writes a file and creates its folder. An unchanged file keeps its modification time, so that
/// cargo does not rebuild it.
pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result {
    if fs::read(path).is_ok_and(|old| old == content.as_ref()) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path)).map_err(at(path))?;
    fs::write(path, content).map_err(at(path))
}

/// Runs a tool and returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = PathBuf::from(command.get_program());
    let output = command.output().map_err(at(&program))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let output = String::from_utf8_lossy(&output.stderr).into();
    Err(Error::Tool { program: program.display().to_string(), output })
}
