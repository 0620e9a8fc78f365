//! Finds the Python packages that a PyTorch job needs, without importing them.

use std::env;
use std::process::Command;

use serde::Deserialize;

/// The version of `torch` and `torch_npu` that our tests use.
pub const TESTED: &str = "2.10.0";

/// Prints a [`Packages`].
const SURVEY: &str = r#"
import importlib.metadata, importlib.util, json, runpy

def read(package):
    spec = importlib.util.find_spec(package)
    return runpy.run_path(spec.origin.replace("__init__", "version")) if spec and spec.origin else {}

torch, ours = read("torch"), next(importlib.metadata.distributions(name="aicpu"), None)
print(json.dumps({
    "aicpu": ours and ours.version,
    "torch": torch.get("__version__"),
    "torch_has_gpu": bool(torch.get("cuda") or torch.get("hip")),
    "torch_npu": read("torch_npu").get("__version__"),
}))
"#;

/// The version of each package that is installed.
#[derive(Deserialize)]
struct Packages {
    aicpu: Option<String>,
    torch: Option<String>,
    torch_has_gpu: bool,
    torch_npu: Option<String>,
}

/// A package's usable version, or the reason why there is none.
pub type Version = Result<String, String>;

/// Returns the versions of our package, of `torch` and of `torch_npu`.
pub fn versions() -> [Version; 3] {
    // A wheel installs this command beside its environment's Python.
    let beside = env::current_exe().ok().map(|own| own.with_file_name("python3"));
    let python = beside.filter(|path| path.exists()).unwrap_or("python3".into());
    let output = Command::new(&python).args(["-c", SURVEY]).current_dir("/").output();
    let packages = output.map_err(|error| error.to_string()).and_then(|output| {
        let errors = String::from_utf8_lossy(&output.stderr);
        let last_error = errors.lines().last().unwrap_or("it gave no answer");
        serde_json::from_slice(&output.stdout).map_err(|_| last_error.into())
    });
    packages.map_or_else(|why| [(); 3].map(|()| Err(format!("{}: {why}", python.display()))), judge)
}

fn judge(Packages { aicpu, torch, torch_has_gpu, torch_npu }: Packages) -> [Version; 3] {
    let own = env!("CARGO_PKG_VERSION");
    let unless = |version: &Option<String>, fault: Option<String>| match (version, fault) {
        (None, _) => Err("it is not installed".into()),
        (Some(version), Some(fault)) => Err(format!("version {version} {fault}")),
        (Some(version), None) => Ok(version.clone()),
    };
    let other_command =
        (aicpu.as_deref() != Some(own)).then(|| format!("is not this command's {own}"));
    let gpu = torch_has_gpu.then(|| "is built for GPUs, which torch_npu refuses".into());
    let series = |version: &str| Vec::from_iter(version.split('.').take(2)).join(".");
    let mismatch = torch.as_deref().zip(torch_npu.as_deref()).and_then(|(torch, torch_npu)| {
        (series(torch) != series(torch_npu)).then(|| format!("does not match torch {torch}"))
    });
    [unless(&aicpu, other_command), unless(&torch, gpu), unless(&torch_npu, mismatch)]
}

/// A local label, as in `2.10.0+cpu`, names the build and not the version.
pub fn is_tested(version: &str) -> bool {
    version.split('+').next() == Some(TESTED)
}
