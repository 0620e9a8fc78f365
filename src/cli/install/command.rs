//! Plans the changes to a CANN installation, applies them, and reports them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use aicpu::runtime::allow_list::{self, AllowList};
use aicpu::runtime::package::stem;
use anyhow::{Context, Error, Result};
use serde_json::json;

use super::entry::{self, ARCHIVES};
use crate::files::Changes;
use crate::outcome::{Failure, Outcome, Success};
use crate::package;

/// The folder of our JSON descriptions, under the CANN root.
const DESCRIPTIONS: &str = "opp/vendors/aicpu_rs/aicpu/config";

const SIGNATURE_COMMANDS: [&str; 2] = [
    "npu-smi set -t custom-op-secverify-enable -i DEVICE -d 1",
    "npu-smi set -t custom-op-secverify-mode -i DEVICE -d 0",
];
const SIGNATURE_RISK: &str = "\
The package is unsigned. While it is listed, every program that uses this CANN fails to open a
device that verifies signatures. These commands, which aicpu never runs, switch verification off.
Run them as root on the physical machine, for each device, with driver 25.5.T2.B001 or later.
The risk: the device then runs any unsigned package that someone can add to the list.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that `aicpu package` wrote; with --undo, the package's name is enough
    package: PathBuf,
    /// The CANN installation [default: ASCEND_HOME_PATH]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the package out again
    #[arg(long)]
    undo: bool,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let &Arguments { package: ref folder, ref root, dry_run, undo } = arguments;
    let root = root.clone().or_else(allow_list::root_from_env);
    let root = root.context("name the CANN installation with --root or ASCEND_HOME_PATH")?;
    let name = match undo && !folder.join(package::RECORD).exists() {
        true => folder.to_string_lossy().into_owned(),
        false => package::read_record(folder)?.0,
    };
    let stem = stem(&name).map_err(Failure::refused)?;
    let mut warnings = Vec::new();
    let mut contents = [None, None];
    if !undo {
        let (package, archive) = package::read(folder)?;
        let arch = package.kernel.architecture();
        if arch != "aarch64" {
            warnings.push(format!("the package is for {arch}, so only the virtual NPU can run it"));
        }
        contents = [Some(archive), Some(package.description().into_bytes())];
    }

    let (list_path, _lock) = lock_list(&root)?;
    let archive = format!("{stem}.tar.gz");
    let mut edit = || {
        let bytes = fs::read(&list_path)?;
        let list = AllowList::parse(&bytes).map_err(Error::msg)?;
        if let Some(reason) = &list.carriage_return {
            let list = list_path.display();
            warnings.push(format!("{list}: {reason}; it opens no device until that is mended"));
        }
        (if undo { entry::remove } else { entry::add })(&bytes, &list, &archive)
    };
    let list = edit().with_context(|| format!("cannot edit {}", list_path.display()))?;
    let paths = [root.join(ARCHIVES).join(&archive), root.join(DESCRIPTIONS).join(stem + ".json")];
    let mut files = Vec::from_iter(paths.into_iter().zip(contents));
    // The list changes last on install and first on undo. If we are interrupted, it therefore never
    // names an incomplete package.
    files.insert(if undo { 0 } else { files.len() }, (list_path, Some(list)));
    let mut changes = Changes::default();
    files.into_iter().try_for_each(|(path, content)| changes.set(path, content))?;
    if !dry_run {
        changes.apply().map_err(|error| Failure::failed("write", &[], error))?;
        if undo {
            remove_empty_folders(&root);
        }
    }
    Ok(report(arguments, &name, &changes, &warnings))
}

/// Locks the allow-list, and returns its real path. The lock is on its folder, because the file
/// itself is replaced.
fn lock_list(root: &Path) -> Result<(PathBuf, File)> {
    let path = root.join(allow_list::PATH);
    let path = path.canonicalize().with_context(|| {
        let (root, path) = (root.display(), path.display());
        format!("{root} is no CANN installation that takes packages: {path}")
    })?;
    let lock =
        File::open(path.parent().unwrap_or(root)).and_then(|folder| folder.lock().map(|()| folder));
    let lock = lock.with_context(|| format!("cannot lock the folder of {}", path.display()))?;
    Ok((path, lock))
}

fn remove_empty_folders(root: &Path) {
    let ours = [ARCHIVES, DESCRIPTIONS].map(|folder| Path::new(folder).ancestors().take(3));
    for folder in ours.into_iter().flatten() {
        // This fails, as it should, while other packages are in the folder.
        fs::remove_dir(root.join(folder)).ok();
    }
}

fn report(arguments: &Arguments, name: &str, changes: &Changes, warnings: &[String]) -> Success {
    for warning in warnings {
        say!("warning: {warning}");
    }
    let would = if arguments.dry_run { "would " } else { "" };
    let mut lines = Vec::from_iter(
        changes.list().map(|(verb, path)| format!("{would}{verb} {}", path.display())),
    );
    if lines.is_empty() {
        let state = if arguments.undo { "not" } else { "already" };
        lines.push(format!("{name} is {state} installed"));
    }
    let listed =
        changes.list().map(|(verb, path)| json!({"action": verb, "path": path.to_string_lossy()}));
    let mut json = json!({"name": name, "dry_run": arguments.dry_run, "changes": Vec::from_iter(listed), "warnings": warnings});
    if !arguments.undo {
        lines.push(format!("\n{SIGNATURE_RISK}"));
        lines.extend(SIGNATURE_COMMANDS.map(|command| format!("  {command}")));
        lines.push(format!("To take the package out: aicpu install --undo {name}"));
        json["signature"] = json!({"commands": SIGNATURE_COMMANDS, "risk": SIGNATURE_RISK});
    }
    Success { lines, json }
}
