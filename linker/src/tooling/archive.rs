//! Reproducible archives.

use std::io;

use flate2::write::GzEncoder;

use crate::sources::Files;

/// Packs a gzip tar whose bytes depend only on the files' names and contents. A name that ends in
/// `/` is a folder.
pub fn tar_gz(files: &Files) -> io::Result<Vec<u8>> {
    /// 2020-01-01: GNU tar warns about time 0.
    const MODIFIED: u64 = 1_577_836_800;
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::default()));
    for (name, bytes) in files {
        let (kind, mode) = match name.ends_with('/') {
            true => (tar::EntryType::Directory, 0o755),
            false => (tar::EntryType::Regular, 0o644),
        };
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(MODIFIED);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes.as_slice())?;
    }
    archive.into_inner()?.finish()
}
