//! `aicpu sysroot`: a folder that looks like a CANN installation to C programs and their builds.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use aicpu::runtime::allow_list;
use aicpu_linker::tooling::REAL_LIBRARY;
use anyhow::{Context, bail};
use serde_json::json;

use crate::outcome::{Outcome, Success};

/// Contents by path. The real library comes first, since it marks even a half-written folder as ours.
const FILES: [&[(&str, &[u8])]; 3] = [
    aicpu_embed::c_libraries!(),
    include!(concat!(env!("OUT_DIR"), "/sysroot.rs")),
    &[
        ("set_env.sh", include_bytes!("set_env.sh")),
        ("toolkit/toolchain/hcc/bin/device-tool", include_bytes!("device-tool")),
        ("tools/collective_test.c", include_bytes!("collective_test.c")),
    ],
];

/// Files that users may change or replace, so they are written only if they are missing.
const DEFAULTS: [(&str, &[u8]); 3] = [
    // With no version here, `torch_npu`'s optimizers would update one tensor at a time.
    ("ascend_toolkit_install.info", b"version=9.2.0\n"),
    (allow_list::PATH, b""),
    ("opp/vendors/cust/aicpu/config/aicpu_kernel.json", include_bytes!("aicpu_kernel.json")),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write `include/`, `lib64/` and the rest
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

/// The symbolic links, each with its target.
fn links() -> Vec<(String, String)> {
    let mut links = Vec::new();
    let mut add = |pattern: &str, names: &[&str], target: &str| {
        let link = |name: &&str| (pattern.replace('*', name), target.replace('*', name));
        links.extend(names.iter().map(link));
    };
    let logs = ["ascendalog", "error_manager", "slog", "unified_dlog"];
    // Copies of the real library would each hold a virtual NPU of their own.
    let runtime = ["acl_rt", "ascendcl", "msprofiler", "profapi", "ra", "runtime"];
    add("lib64/lib*.so", &runtime, REAL_LIBRARY);
    // `torch_npu` loads these.
    let for_pytorch = ["acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "opapi"];
    add("lib64/lib*.so", &for_pytorch, REAL_LIBRARY);
    add("*", &["compiler", "runtime"], &format!("{}-linux", std::env::consts::ARCH));
    add("lib64/lib*.so", &logs, "libc_sec.so");
    let for_device = [&logs[..], &["c_sec", "ccl_kernel"]].concat();
    add("devlib/device/lib*.so", &for_device, "../../lib64/lib*.so");
    let tools =
        ["gcc", "g++", "cc", "c++", "ar", "ld", "nm", "objcopy", "objdump", "ranlib", "strip"];
    add("toolkit/toolchain/hcc/bin/aarch64-target-linux-gnu-*", &tools, "device-tool");
    add("*", &["pkg_inc"], "include");
    let for_this_host = format!("{}-linux/*", std::env::consts::ARCH);
    add(&for_this_host, &["devlib", "include", "lib64", "pkg_inc"], "../*");
    links
}

/// Lays `folder` out as a CANN installation. It updates an earlier sysroot, and overwrites nothing else.
pub fn write(folder: &Path) -> anyhow::Result<()> {
    if !folder.join("lib64").join(REAL_LIBRARY).exists() {
        let files = FILES.into_iter().flatten().map(|(name, _)| folder.join(name));
        let mut paths = files.chain(links().into_iter().map(|(name, _)| folder.join(name)));
        if let Some(path) = paths.find(|path| path.symlink_metadata().is_ok()) {
            bail!("{} is there already, and is not from aicpu sysroot", path.display());
        }
    }
    write_files(folder).with_context(|| format!("cannot write a sysroot in {}", folder.display()))
}

fn write_files(folder: &Path) -> io::Result<()> {
    let is_missing = |name: &str| folder.join(name).symlink_metadata().is_err();
    let defaults = DEFAULTS.iter().filter(|(name, _)| is_missing(name));
    for &(name, bytes) in FILES.into_iter().flatten().chain(defaults) {
        // Each file is replaced by a rename, so a running program keeps the one that it has mapped.
        let (path, mode) =
            (folder.join(name), if bytes.starts_with(b"#!") { 0o777 } else { 0o666 });
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(create_parent(&path)?)?;
        file.write_all(bytes)?;
        file.persist(path)?;
    }
    for (name, target) in links().into_iter().filter(|(name, _)| is_missing(name)) {
        let link = folder.join(name);
        create_parent(&link)?;
        symlink(target, link)?;
    }
    Ok(())
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}
