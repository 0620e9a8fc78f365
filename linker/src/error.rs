//! The error of every step.

use std::io;
use std::path::{Path, PathBuf};

/// Why a kernel library could not be built, or failed its checks.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "{0} is not set: call this from the build script of a crate that depends on aicpu-kernel"
    )]
    MissingVariable(&'static str),
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{program} failed:\n{output}")]
    Tool { program: String, output: String },
    #[error("the kernel library is not fit to load:\n  {}", .0.join("\n  "))]
    Unfit(Vec<String>),
    #[error("{what} is missing. Install it with:\n  {command}")]
    MissingTool { what: String, command: String },
}

/// The same as `Display`. A build script's `main` prints its error with `Debug`, which would
/// otherwise escape the line breaks in a compiler's output.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// Adds `path` to an I/O error, for `map_err`.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Io { path: path.into(), source }
}
