//! Reading inputs, and writing outputs so that a failure leaves the old ones.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempPath};

use super::Job;
use crate::machine::Chips;

const RANK: &str = "{rank}";

fn path_for(pattern: &Path, rank: u32) -> PathBuf {
    pattern.to_str().map_or(pattern.into(), |text| text.replace(RANK, &rank.to_string()).into())
}

/// Each rank's input, empty for those that have none. Sets the job's size.
pub fn inputs(pattern: &Path, job: &mut Job) -> Result<Vec<Vec<u8>>> {
    let mut inputs = vec![Vec::new(); job.ranks as usize];
    let mut first = None;
    for rank in Vec::from_iter((0..job.ranks).filter(|&rank| job.has_input(rank))) {
        let path = path_for(pattern, rank);
        let bytes = read(&path, job).with_context(|| path.display().to_string())?;
        let (len, unit) = (bytes.len() as u64, job.unit());
        let (first_path, first_len) = first.get_or_insert((path.clone(), len));
        ensure!(
            len == *first_len,
            "{} has {len} bytes, but {} has {first_len}",
            path.display(),
            first_path.display()
        );
        ensure!(
            len.is_multiple_of(unit),
            "{} has {len} bytes, and this {} of {} needs a multiple of {unit}",
            path.display(),
            job.operation,
            job.data_type
        );
        (job.bytes, inputs[rank as usize]) = (len, bytes);
    }
    Ok(inputs)
}

fn read(path: &Path, job: &Job) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    ensure!(len <= job.max_bytes(), job.too_large("it"));
    // A pipe has no length until it has been read.
    let mut bytes = Vec::with_capacity(len as usize);
    file.take(job.max_bytes() + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= job.max_bytes(), job.too_large("it"));
    Ok(bytes)
}

/// Whether `path` is one of the files that `inputs` reads.
pub fn is_input(path: &Path, pattern: &Path, job: &Job) -> bool {
    let Ok(file) = fs::metadata(path) else { return false };
    let ranks = (0..job.ranks).filter(|&rank| job.has_input(rank));
    ranks.flat_map(|rank| fs::metadata(path_for(pattern, rank))).any(|input| same(&input, &file))
}

/// `/dev/null` and a terminal keep nothing, so they may serve twice.
fn same(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino()) && !a.file_type().is_char_device()
}

/// A file that is known to be writable. Its draft is made only when it is filled, so that an
/// interrupted run leaves none.
pub struct Output {
    path: PathBuf,
    /// A device or a pipe.
    in_place: bool,
}

/// An output that is replaced only when it is committed.
pub struct Filled {
    path: PathBuf,
    /// There is none for a device or a pipe, which has had its bytes.
    draft: Option<TempPath>,
}

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        let open = || {
            let existing = fs::metadata(path).ok();
            ensure!(
                !existing.as_ref().is_some_and(|old| old.is_dir())
                    && !path.to_string_lossy().ends_with('/'),
                "it is a folder"
            );
            for (stream, name) in [("/dev/stdout", "output"), ("/dev/stderr", "error")] {
                let both = existing.as_ref().zip(fs::metadata(stream).ok());
                ensure!(
                    !both.is_some_and(|(old, stream)| same(old, &stream)),
                    "it is also standard {name}, where this command prints"
                );
            }
            if existing.is_some_and(|old| !old.is_file()) {
                return Ok(Self { path: path.into(), in_place: true });
            }
            // Through a link, it is the file behind it that changes.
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

    pub fn replaces(&self, other: &Self) -> bool {
        !self.in_place && self.path == other.path
    }

    /// Refuses to replace the file that `--topology` names.
    pub fn spare_topology(&self, flag: &str, chips: &Chips) -> Result<()> {
        let file = chips.topology_file().and_then(|file| file.canonicalize().ok());
        ensure!(
            self.in_place || file.as_ref() != Some(&self.path),
            "{flag} and --topology name the same file"
        );
        Ok(())
    }

    pub fn fill(self, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Filled> {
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
        Ok(Filled { path: self.path, draft })
    }
}

impl Filled {
    pub fn commit(self) -> Result<()> {
        self.draft
            .map_or(Ok(()), |draft| draft.persist(&self.path))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The files of the ranks that have a result.
pub fn outputs(pattern: Option<&Path>, job: &Job) -> Result<Vec<(u32, Output)>> {
    let Some(pattern) = pattern else { return Ok(Vec::new()) };
    let ranks = Vec::from_iter((0..job.ranks).filter(|&rank| job.has_result(rank)));
    ensure!(
        ranks.len() < 2 || path_for(pattern, 0) != path_for(pattern, 1),
        "{} ranks have a result, so --output needs {RANK} in it",
        ranks.len()
    );
    ranks.into_iter().map(|rank| Ok((rank, Output::new(&path_for(pattern, rank))?))).collect()
}

/// None is replaced until all have been written.
pub fn write_all(outputs: Vec<(u32, Output)>, results: &[Vec<u8>]) -> Result<()> {
    let filled = outputs
        .into_iter()
        .map(|(rank, output)| output.fill(|file| file.write_all(&results[rank as usize])));
    filled.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Filled::commit)
}
