//! `aicpu new`: a project with a kernel, its host code and a test.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::outcome::{Outcome, Success};
use crate::sources;

const FILES: [(&str, &str); 7] = [
    (".gitignore", include_str!("template/gitignore")),
    ("Cargo.toml", include_str!("template/Cargo.toml.in")),
    ("build.rs", include_str!("template/build.rs.in")),
    ("kernel/Cargo.toml", include_str!("template/kernel.toml.in")),
    ("kernel/src/lib.rs", include_str!("template/kernel.rs.in")),
    ("src/lib.rs", include_str!("template/lib.rs.in")),
    ("tests/shift.rs", include_str!("template/test.rs.in")),
];
/// What `--library` adds: more files, and text at the end of some of the others.
const FOR_LIBRARY: [(&str, &str); 4] = [
    (".gitignore", "/cann\n/job\n/package\n"),
    ("Cargo.toml", "\n[lib]\ncrate-type = [\"cdylib\", \"rlib\"]\n"),
    ("job.c", include_str!("template/job.c.in")),
    ("src/lib.rs", include_str!("template/export.rs.in")),
];
const VENDORED: &str = "vendor/aicpu";
/// Names that a project cannot have: the crates that its code uses, and Rust's keywords.
const TAKEN_NAMES: &str = "aicpu aicpu_kernel aicpu_linker alloc core std test \
    Self abstract as async await become box break const continue crate do dyn else enum extern \
    false final fn for gen if impl in let loop macro match mod move mut override priv pub ref \
    return self static struct super trait true try type typeof unsafe unsized use virtual where \
    while yield";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the project goes; it must be missing or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The package's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// A checkout or a repository of aicpu [default: a copy of this version, in DIR/vendor]
    #[arg(long, value_name = "PATH_OR_GIT_URL")]
    source: Option<String>,
    /// Export the operator from a shared library, and add an HCCL program in C that calls it
    #[arg(long)]
    library: bool,
}

/// Where the project takes our crates from.
enum Source {
    Vendored,
    Checkout(PathBuf),
    Git(String),
}

impl Source {
    fn new(text: Option<&str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::Vendored) };
        if text.contains("://") {
            return Ok(Self::Git(text.into()));
        }
        let advice = "give the folder of a checkout, or a URL such as https://.. or ssh://..";
        let folder =
            fs::canonicalize(text).with_context(|| format!("--source {text}: {advice}"))?;
        for part in ["", "kernel", "linker"] {
            let manifest = folder.join(part).join("Cargo.toml");
            ensure!(manifest.is_file(), "there is no {}: {advice}", manifest.display());
        }
        ensure!(folder.to_str().is_some(), "cargo needs a path in UTF-8, not {folder:?}");
        Ok(Self::Checkout(folder))
    }

    /// Formats the dependency on our crate in the folder `part`. `up` leads from the manifest to
    /// the project's root.
    fn dependency(&self, up: &str, part: &str) -> String {
        let (key, value) = match self {
            Self::Vendored => ("path", format!("{up}{VENDORED}{part}")),
            Self::Checkout(folder) => ("path", format!("{}{part}", folder.display())),
            Self::Git(url) => ("git", url.clone()),
        };
        // A JSON string is also valid TOML.
        format!("{key} = {}", json!(value))
    }
}

pub fn run(arguments: &Arguments) -> Outcome {
    let folder = &arguments.folder;
    let (name, source) = (package_name(arguments)?, Source::new(arguments.source.as_deref())?);
    let additions: &[_] = if arguments.library { &FOR_LIBRARY } else { &[] };
    create(folder, &name, &source, additions)
        .with_context(|| format!("cannot make a project in {}", folder.display()))?;
    Ok(Success {
        lines: vec![format!("made {name} in {}; run `cargo test` there", folder.display())],
        json: json!({"name": name, "folder": folder.to_string_lossy()}),
    })
}

fn package_name(Arguments { folder, name, .. }: &Arguments) -> Result<String> {
    let absolute = std::path::absolute(folder)?;
    let of_folder = || absolute.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let name = name.clone().unwrap_or_else(of_folder);
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(
        plain && name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.len() <= 48,
        "{name:?} cannot name a package: give --name a letter, then up to 47 letters, digits, - and _"
    );
    let identifier = name.replace('-', "_");
    ensure!(
        TAKEN_NAMES.split(' ').all(|taken| taken != identifier),
        "the name {name:?} is taken by Rust or by aicpu: give another with --name"
    );
    Ok(name)
}

/// Writes the project into a temporary folder and then moves it, so a failure leaves no files.
fn create(folder: &Path, name: &str, source: &Source, additions: &[(&str, &str)]) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut entries = fs::read_dir(folder)?.flatten();
    if let Some(entry) = entries.find(|entry| entry.file_name() != ".git") {
        anyhow::bail!("it already has {}", entry.file_name().display());
    }
    let staging = tempfile::Builder::new().prefix(".aicpu-new-").tempdir_in(folder)?;
    let value = |key: &str| match key {
        "package" => name.into(),
        "crate" => name.replace('-', "_"),
        "aicpu" => source.dependency("", ""),
        "kernel_from_kernel" => source.dependency("../", "/kernel"),
        part => source.dependency("", &format!("/{part}")),
    };
    for (path, template) in FILES.iter().chain(additions) {
        // Placeholders are filled in one pass, so braces in a user's path are not expanded.
        let fill = |piece: &str| match piece.split_once("}}") {
            Some((key, rest)) => value(key) + rest,
            None => piece.into(),
        };
        let path = staging.path().join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let text: String = template.split("{{").map(fill).collect();
        File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())?;
    }
    if let Source::Vendored = source {
        let vendored = staging.path().join(VENDORED);
        sources::unpack(&vendored)?;
        // The project starts with the dependency versions that this release was tested with.
        fs::copy(vendored.join("Cargo.lock"), staging.path().join("Cargo.lock"))?;
    }
    for entry in fs::read_dir(&staging)? {
        let entry = entry?;
        fs::rename(entry.path(), folder.join(entry.file_name()))?;
    }
    Ok(())
}
