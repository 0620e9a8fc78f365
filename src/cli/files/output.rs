//! Output files that replace the old ones only once a run has succeeded.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempPath};

/// Whether both are one file. `/dev/null` and terminals store nothing, so they never count.
pub fn same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino()) && !a.file_type().is_char_device()
}

/// A path that is known to be writable. The new contents go to a temporary file, the draft. That is
/// created only for writing them, so an interrupted run leaves none behind.
pub struct Output {
    path: PathBuf,
    /// Whether it is a device or a pipe, which is written directly and has no draft.
    in_place: bool,
}

/// An output whose draft is complete. [`Written::commit`] renames it over the old file.
pub struct Written {
    path: PathBuf,
    draft: Option<TempPath>,
}

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        let open = || {
            let existing = fs::metadata(path).ok();
            let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
            ensure!(!is_folder, "it is a folder");
            for (stream, name) in [("/dev/stdout", "output"), ("/dev/stderr", "error")] {
                let both = existing.as_ref().zip(fs::metadata(stream).ok());
                let clash = both.is_some_and(|(old, stream)| same_file(old, &stream));
                ensure!(!clash, "it is also standard {name}, where this command prints");
            }
            if existing.is_some_and(|old| !old.is_file()) {
                return Ok(Self { path: path.into(), in_place: true });
            }
            // If the path is a symbolic link, replace its target and keep the link.
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let output = Self { path, in_place: false };
            output.new_draft().map(|_| output)
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    fn new_draft(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().context("it has no folder")?;
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let draft = tempfile::Builder::new()
            .prefix(".aicpu-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        if let Ok(old) = fs::metadata(&self.path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        Ok(draft)
    }

    /// Whether committing this output would overwrite `other`.
    pub fn replaces(&self, other: &Self) -> bool {
        !self.in_place && self.path == other.path
    }

    /// Refuses an output, named by `flag`, that would overwrite the file of `--topology`.
    pub fn protect_topology(&self, flag: &str, topology: Option<&Path>) -> Result<()> {
        let clash =
            topology.is_some_and(|file| file.canonicalize().is_ok_and(|file| file == self.path));
        ensure!(self.in_place || !clash, "{flag} and --topology name the same file");
        Ok(())
    }

    pub fn write(self, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Written> {
        let fill = || -> Result<_> {
            if self.in_place {
                write(&mut File::options().write(true).open(&self.path)?)?;
                return Ok(None);
            }
            let mut draft = self.new_draft()?;
            write(draft.as_file_mut())?;
            Ok(Some(draft.into_temp_path()))
        };
        let draft = fill().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(Written { path: self.path, draft })
    }
}

impl Written {
    pub fn commit(self) -> Result<()> {
        self.draft
            .map_or(Ok(()), |draft| draft.persist(&self.path))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
