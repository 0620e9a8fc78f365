//! What the `aicpu` command and its build script need.

mod c_libraries;
mod copy;
mod device;

use std::io;

pub use c_libraries::c_libraries;
pub use copy::copy_crate;
pub use device::{DeviceBuild, Toolchain};

pub use crate::sources::Files;

/// A gzip tar that depends on nothing but the files' names and contents. A name that ends in `/`
/// is a folder.
pub fn tar_gz(files: &Files) -> io::Result<Vec<u8>> {
    /// 2020-01-01: GNU tar warns about time 0.
    const MODIFIED: u64 = 1_577_836_800;
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::default(),
    ));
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
