//! `aicpu sysroot`: the headers and libraries that C programs are built against.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use aicpu::runtime::allow_list;
use anyhow::{Context, bail};
use serde_json::json;

use crate::outcome::{Outcome, Success};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sysroot.rs"));
const REAL_LIBRARY: &str = "libaicpu_capi.so";
/// Links to the real library, or each would hold a machine of its own.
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

/// Lays `folder` out as a CANN installation. It renews an earlier sysroot, and overwrites nothing else.
pub fn write(folder: &Path) -> anyhow::Result<()> {
    if !folder.join("lib64").join(REAL_LIBRARY).exists() {
        let mut paths = FILES.iter().map(|file| file.0).chain(LINKS).map(|name| folder.join(name));
        if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
            bail!("{} is there already, and is not from aicpu sysroot", path.display());
        }
    }
    write_files(folder).with_context(|| format!("cannot write a sysroot in {}", folder.display()))
}

fn write_files(folder: &Path) -> io::Result<()> {
    // The real library goes first, since it marks even a half-written folder as ours.
    let (real, others): (Vec<_>, Vec<_>) =
        FILES.iter().partition(|file| file.0.ends_with(REAL_LIBRARY));
    for &(name, bytes) in real.into_iter().chain(others) {
        // A program that is running keeps the file that it has mapped.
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
    // What `aicpu install` needs.
    let list = folder.join(allow_list::PATH);
    create_parent(&list)?;
    File::options().create(true).append(true).open(list)?;
    fs::create_dir_all(folder.join("opp/vendors"))
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}
