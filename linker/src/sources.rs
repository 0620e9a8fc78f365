//! The source files of a kernel library, and their digest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::error::{Result, at};
use crate::os::read;

/// File contents, by relative path.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Reads a crate's `src` folder, except `src/tests`, hidden files and editors' backups.
pub(crate) fn source_files(folder: &Path) -> Result<Files> {
    let source = folder.join("src");
    let wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with(['.', '#'])
            && !name.ends_with('~')
            && entry.path() != source.join("tests")
    };
    let mut files = Files::new();
    for entry in WalkDir::new(&source).into_iter().filter_entry(wanted) {
        let path = entry.map_err(|error| at(&source)(error.into()))?.into_path();
        if path.is_file() {
            let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
            files.insert(name, read(&path)?);
        }
    }
    Ok(files)
}

/// The folders of the crates in a kernel library: `aicpu-kernel`, `aicpu-shared` and the user's.
#[derive(Clone)]
pub(crate) struct Crates {
    pub kernel: PathBuf,
    pub shared: PathBuf,
    pub user: Option<PathBuf>,
}

impl Crates {
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.kernel, &self.shared].into_iter().chain(&self.user)
    }

    /// The folder names that panics and traces show in place of the real paths.
    pub fn short_names(&self) -> Self {
        let user = self.user.as_ref().map(|folder| folder.file_name().unwrap_or_default().into());
        Self { kernel: "aicpu-kernel".into(), shared: "aicpu-shared".into(), user }
    }

    /// Identifies the sources and the features of the user's crate, so that a program can find
    /// the device's build of its kernel. Architecture, folder, compiler and tracing do not affect
    /// it. Our own manifests are left out, since `cargo package` rewrites them.
    pub fn digest(&self, user_features: &BTreeSet<String>) -> Result<String> {
        let mut hasher = Sha256::new();
        for folder in self.folders() {
            let mut files = source_files(folder)?;
            if Some(folder) == self.user.as_ref() {
                files.insert("Cargo.toml".into(), read(&folder.join("Cargo.toml"))?);
            }
            for (name, bytes) in files {
                hasher.update(format!("{name}\0{}\0", bytes.len()));
                hasher.update(bytes);
            }
        }
        user_features.iter().for_each(|feature| hasher.update(format!("feature {feature}\0")));
        Ok(format!("{:.16x}", hasher.finalize()))
    }
}
