//! The files that a crate is built from.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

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
