//! Reading inputs, and writing outputs so that a failure leaves the old ones.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use super::Job;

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

/// A file that is known to be writable, and is replaced only when it is committed.
pub struct Output {
    path: PathBuf,
    /// Absent for a device or a pipe, which is written in place.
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
            if existing.as_ref().is_some_and(|old| !old.is_file()) {
                return Ok(Self { path: path.into(), draft: None });
            }
            // Through a link, it is the file behind it that changes.
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let folder = path.parent().context("it has no folder")?;
            ensure!(folder.is_dir(), "there is no folder {}", folder.display());
            let draft = tempfile::Builder::new()
                .prefix(".aicpu-")
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            existing.map(|old| draft.as_file().set_permissions(old.permissions())).transpose()?;
            Ok(Self { path, draft: Some(draft.into_temp_path()) })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn replaces(&self, other: &Self) -> bool {
        self.draft.is_some() && self.path == other.path
    }

    pub fn fill(self, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let file = File::options().write(true).open(self.draft.as_deref().unwrap_or(&self.path));
        file.and_then(|mut file| write(&mut file))
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self)
    }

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
    filled.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Output::commit)
}
