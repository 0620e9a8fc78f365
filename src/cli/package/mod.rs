//! `aicpu package`: builds a kernel for a device, and writes the folder that `aicpu install` reads.
//! `host` builds the shared library that may go with it.

mod host;

use std::fs;
use std::path::{Path, PathBuf};

use aicpu::Kernel;
use aicpu::runtime::package::{self, FOLDER, MANIFEST, Package};
use aicpu_linker::tooling::{DeviceBuild, Files, Toolchain, tar_gz};
use anyhow::{Context, Error, ensure};
use serde_json::{Value, json};

use self::host::HostHalf;
use crate::files::Changes;
use crate::outcome::{Failure, Outcome, Success};
use crate::sources;

/// The file that says which package a folder holds.
pub const RECORD: &str = "aicpu-package.json";
const FORMAT: u64 = 1;
const TARGETS: [&str; 2] = ["aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of your kernel crate [default: the standard kernel]
    #[arg(long, value_name = "DIR")]
    kernel: Option<PathBuf>,
    /// The features of your kernel crate, as its build script passes them to `Build::features`
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "kernel")]
    features: Vec<String>,
    /// Where to write the package
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The target: aarch64 for a device, or this machine's for the virtual NPU's C libraries
    #[arg(long, value_name = "TRIPLE", default_value = TARGETS[0], value_parser = TARGETS)]
    target: String,
    /// Make a slower build, whose diagnoses name the kernel's file and line
    #[arg(long)]
    traced: bool,
    /// Also build this crate, which uses `aicpu::export!`, into a shared library with a C header
    #[arg(long, value_name = "DIR", group = "host")]
    library: Option<PathBuf>,
    /// Also build a libhccl.so that runs our operators on the vendor's libhcomm.so
    #[arg(long, group = "host", conflicts_with = "kernel")]
    hccl: bool,
    /// The target of that library [default: this machine's]
    #[arg(long, value_name = "TRIPLE", value_parser = TARGETS, requires = "host")]
    host_target: Option<String>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let Arguments { kernel, features, out, target, traced, hccl, .. } = arguments;
    if out.exists() && !out.is_dir() {
        return Err(Failure::refused(format!("{} is not a folder", out.display())));
    }
    let toolchain = Toolchain::find(target).map_err(Failure::refused)?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let build = match kernel {
        Some(folder) => DeviceBuild::of_crate(folder, &toolchain).map_err(Failure::refused)?,
        None => {
            let folder = scratch.path().join("sources");
            sources::unpack(&folder)?;
            DeviceBuild::standard("aicpu_standard", &folder)
        }
    };
    let build = build.features(features).map_err(Failure::refused)?;
    let name = build.name().to_owned();
    let stem = package::stem(&name).map_err(Failure::refused)?;
    let own_target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let host_target = arguments.host_target.as_ref().unwrap_or(&own_target);
    let host_toolchain = || Toolchain::find(host_target).map_err(Failure::refused);
    let host = match &arguments.library {
        Some(folder) => Some(HostHalf::of_crate(folder, host_toolchain()?)?),
        None if *hccl => Some(HostHalf::hccl(scratch.path(), host_toolchain()?)?),
        None => None,
    };
    say!("building {name} for {target}");
    let library = build.run(*traced, toolchain, &scratch.path().join("work"));
    let library = library.map_err(|error| Failure::failed("build", &[], error))?;

    // SAFETY: the kernel is packed and never loaded.
    #[allow(unsafe_code)]
    let package = Package { kernel: unsafe { Kernel::from_bytes(&name, library) }? };
    let archive = tar_gz(&Files::from([
        (format!("{FOLDER}/"), Vec::new()),
        (format!("{FOLDER}/{MANIFEST}"), package.manifest().into()),
        (format!("{FOLDER}/{}", package.kernel.file_name()), package.kernel.bytes().into()),
    ]))
    .context("cannot pack the library")?;
    let mut record = json!({
        "format": FORMAT,
        "name": name,
        "target": target,
        "traced": traced,
        "library": package.kernel.file_name(),
        "sha256": package::sha256(&archive),
    });
    let mut host_files = Vec::new();
    if let Some(host) = host {
        say!("building {} for {host_target}", host.file_name());
        let built = host.build(&package.kernel, host_target);
        (host_files, record["host"]) =
            built.map_err(|error| Failure::failed("build", &[], error))?;
    }
    let mut changes = Changes::default();
    let mut lines = Vec::new();
    let files = [
        (format!("{stem}.tar.gz"), archive),
        (format!("{stem}.json"), package.description().into()),
        (MANIFEST.into(), package.manifest().into()),
        (RECORD.into(), format!("{record:#}\n").into()),
    ];
    for (file, bytes) in files.into_iter().chain(host_files) {
        let path = out.join(file);
        lines.push(path.display().to_string());
        changes.set(path, Some(bytes))?;
    }
    changes.apply().map_err(|error| Failure::failed("write", &[], error))?;
    Ok(Success { json: json!({"package": record, "files": lines}), lines })
}

/// Reads the name of the package in `folder`, and its archive's digest.
pub fn read_record(folder: &Path) -> anyhow::Result<(String, String)> {
    let path = folder.join(RECORD);
    let read = || {
        let text = fs::read_to_string(&path)?;
        let record: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let format = &record["format"];
        ensure!(*format == FORMAT, "its format is {format}, and this aicpu reads {FORMAT}");
        let field = |key: &str| {
            record[key].as_str().map(String::from).with_context(|| format!("it has no {key}"))
        };
        Ok((field("name")?, field("sha256")?))
    };
    read().with_context(|| format!("{} is not what `aicpu package` writes", path.display()))
}

/// Reads and checks the package in `folder`. Also returns the bytes of its archive.
pub fn read(folder: &Path) -> anyhow::Result<(Package, Vec<u8>)> {
    let (name, digest) = read_record(folder)?;
    let path = folder.join(package::stem(&name).map_err(Error::msg)? + ".tar.gz");
    let read = || {
        let archive = fs::read(&path)?;
        ensure!(package::sha256(&archive) == digest, "its SHA-256 is not the one in {RECORD}");
        // SAFETY: the kernel is checked and copied, and never loaded.
        #[allow(unsafe_code)]
        let package = unsafe { Package::parse(&name, archive.as_slice()) }?;
        aicpu_linker::check(package.kernel.bytes())?;
        Ok((package, archive))
    };
    read().with_context(|| format!("{} is damaged", path.display()))
}
