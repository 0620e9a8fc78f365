//! The temporary folder of a launch. A launcher that is killed cannot remove its own, so each
//! launch removes those of the launchers that have gone.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "aicpu-launch-";
/// The launcher holds a lock on this file, which the system releases however the launcher ends.
const LOCK: &str = "launcher.lock";

/// Dropping it removes the folder.
pub struct Folder {
    folder: TempDir,
    _lock: File,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let others = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        for other in others.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
            // Another launch may be removing it too.
            let _ = remove_if_abandoned(&other.path());
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir()?;
        // The file gets its name only once it is locked. Without locks, the folder is never swept.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        let _lock = match lock.as_file().lock() {
            Ok(()) => lock.persist(folder.path().join(LOCK))?,
            Err(_) => lock.into_file(),
        };
        Ok(Self { folder, _lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    let metadata = folder.symlink_metadata()?;
    if metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw() {
        let lock = File::options().write(true).open(folder.join(LOCK))?;
        lock.try_lock()?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
