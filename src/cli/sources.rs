//! The sources of our library crates, which the command carries so that it needs no checkout.

use std::path::Path;

use anyhow::Context;

const BUNDLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sources.tar.gz"));

/// Leaves the `aicpu` crate and a `Cargo.lock` in `folder`, and the other crates in
/// `folder/kernel`, `folder/linker` and so on. They belong to no workspace.
pub fn unpack(folder: &Path) -> anyhow::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(BUNDLE));
    // Cargo would take files with an old time for ones that it has built already.
    archive.set_preserve_mtime(false);
    archive
        .unpack(folder)
        .with_context(|| format!("cannot unpack the sources into {}", folder.display()))
}
