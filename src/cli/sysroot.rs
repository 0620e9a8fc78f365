//! `aicpu sysroot`: the headers and libraries that C programs are built against.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use aicpu::runtime::allow_list;
use aicpu_linker::tooling::REAL_LIBRARY;
use anyhow::{Context, bail};
use serde_json::json;

use crate::outcome::{Outcome, Success};

/// Contents by path. The real library comes first, since it marks even a half-written folder as ours.
const FILES: [&[(&str, &[u8])]; 2] =
    [aicpu_embed::c_libraries!(), include!(concat!(env!("OUT_DIR"), "/sysroot.rs"))];
/// These are symbolic links to the real library. Copies would each hold a virtual NPU of their own.
const LINKS: [&str; 4] =
    ["lib64/libacl_rt.so", "lib64/libascendcl.so", "lib64/libmsprofiler.so", "lib64/libruntime.so"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write `include/` and `lib64/`
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: &Arguments) -> Outcome {
    write(folder)?;
    let [include, lib64] = ["include", "lib64"].map(|name| folder.join(name).display().to_string());
    Ok(Success {
        lines: vec![format!("wrote {include} and {lib64}")],
        json: json!({"include": include, "lib64": lib64}),
    })
}

/// Lays `folder` out as a CANN installation. It updates an earlier sysroot, and overwrites nothing else.
pub fn write(folder: &Path) -> anyhow::Result<()> {
    if !folder.join("lib64").join(REAL_LIBRARY).exists() {
        let names = FILES.into_iter().flatten().map(|file| file.0).chain(LINKS);
        let mut paths = names.map(|name| folder.join(name));
        if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
            bail!("{} is there already, and is not from aicpu sysroot", path.display());
        }
    }
    write_files(folder).with_context(|| format!("cannot write a sysroot in {}", folder.display()))
}

fn write_files(folder: &Path) -> io::Result<()> {
    for &(name, bytes) in FILES.into_iter().flatten() {
        // Each file is replaced by a rename, so a running program keeps the one that it has mapped.
        let path = folder.join(name);
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(create_parent(&path)?)?;
        file.write_all(bytes)?;
        file.persist(path)?;
    }
    for link in LINKS.map(|name| folder.join(name)) {
        if link.symlink_metadata().is_err() {
            symlink(REAL_LIBRARY, link)?;
        }
    }
    // `aicpu install` needs the allow-list and the vendors' folder.
    let list = folder.join(allow_list::PATH);
    create_parent(&list)?;
    File::options().create(true).append(true).open(list)?;
    fs::create_dir_all(folder.join("opp/vendors"))
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}
