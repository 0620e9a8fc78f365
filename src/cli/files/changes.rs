//! A transaction over several files: each change is atomic, and a failure undoes the earlier ones.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A file's bytes, or `None` if it does not exist.
type Content = Option<Vec<u8>>;

#[derive(Default)]
pub struct Changes(Vec<Change>);

struct Change {
    path: PathBuf,
    old: Content,
    new: Content,
}

impl Changes {
    /// Plans a change, unless the file already has this content.
    pub fn set(&mut self, path: PathBuf, new: Content) -> Result<()> {
        let old = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => Some(bytes.with_context(|| format!("cannot read {}", path.display()))?),
        };
        if old != new {
            self.0.push(Change { path, old, new });
        }
        Ok(())
    }

    /// Describes each change as a verb and a path, in order.
    pub fn list(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        self.0.iter().map(|Change { path, old, new }| match (old, new) {
            (None, _) => ("create", &**path),
            (_, None) => ("remove", &**path),
            _ => ("update", &**path),
        })
    }

    pub fn apply(&self) -> Result<()> {
        let mut folders = Vec::new();
        for (done, Change { path, new, .. }) in self.0.iter().enumerate() {
            let Err(error) = make_parents(path, &mut folders).and_then(|()| put(path, new)) else {
                continue;
            };
            let failure = format!("cannot change {}: {error}", path.display());
            for Change { path, old, .. } in self.0[..done].iter().rev() {
                put(path, old)
                    .with_context(|| format!("{failure}; nor restore {}", path.display()))?;
            }
            for folder in folders.iter().rev() {
                fs::remove_dir(folder).ok();
            }
            anyhow::bail!("{failure}; every file is as it was");
        }
        Ok(())
    }
}

/// Creates the missing folders above `path`, and adds them to `made`. All users must be able to
/// read them, whatever the installer's umask is.
fn make_parents(path: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
    let missing =
        path.ancestors().skip(1).take_while(|folder| !folder.exists() && *folder != Path::new(""));
    for folder in Vec::from_iter(missing).into_iter().rev() {
        fs::create_dir(folder)?;
        made.push(folder.into());
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Writes or removes one file atomically. A file that is replaced keeps its mode and owner.
fn put(path: &Path, content: &Content) -> io::Result<()> {
    let Some(bytes) = content else { return fs::remove_file(path) };
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    let mut permissions = Permissions::from_mode(0o644);
    if let Ok(old) = fs::metadata(&path) {
        fchown(&file, Some(old.uid()), Some(old.gid()))?;
        permissions = old.permissions();
    }
    file.as_file().set_permissions(permissions)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    // The error is ignored: the change has been made, and some file systems cannot sync a folder.
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
    Ok(())
}
