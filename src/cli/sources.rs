//! The sources of our library crates, which the command embeds so that it needs no checkout.

use std::path::Path;

use anyhow::Context;

const BUNDLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sources.tar.gz"));

/// Writes the `aicpu` crate and a `Cargo.lock` into `folder`, and the other crates into
/// `folder/kernel`, `folder/linker` and so on. They belong to no workspace.
pub fn unpack(folder: &Path) -> anyhow::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(BUNDLE));
    // With their old modification times, cargo would think that it has already compiled the files.
    archive.set_preserve_mtime(false);
    archive
        .unpack(folder)
        .with_context(|| format!("cannot unpack the sources into {}", folder.display()))
}
