//! The files that a crate is built from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::{Error, at};

/// Contents by relative path.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Everything in `src` but `src/tests`, hidden files and editors' backups.
pub fn source_files(folder: &Path) -> Result<Files, Error> {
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
            files.insert(name, fs::read(&path).map_err(at(&path))?);
        }
    }
    Ok(files)
}

/// The folders of the crates in a kernel library.
pub struct Crates {
    pub kernel: PathBuf,
    pub shared: PathBuf,
    pub user: Option<PathBuf>,
}

impl Crates {
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.kernel, &self.shared].into_iter().chain(&self.user)
    }

    /// The same for every architecture, folder and compiler, traced or not. Our own manifests are
    /// left out, since packing rewrites them.
    pub fn digest(&self) -> Result<String, Error> {
        let mut hasher = Sha256::new();
        for folder in self.folders() {
            let mut files = source_files(folder)?;
            if Some(folder) == self.user.as_ref() {
                let manifest = folder.join("Cargo.toml");
                files.insert("Cargo.toml".into(), fs::read(&manifest).map_err(at(&manifest))?);
            }
            for (name, bytes) in files {
                hasher.update(format!("{name}\0{}\0", bytes.len()));
                hasher.update(bytes);
            }
        }
        Ok(format!("{:.16x}", hasher.finalize()))
    }
}
