//! Looks for the tools, libraries and devices that `aicpu` needs, and says how to get missing ones.

use std::process::Command;
use std::{env, fs};

use serde::Serialize;

use super::order::ProbeResult;
use super::python::{self, TESTED};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const RUST: &str = env!("CARGO_PKG_RUST_VERSION");
const DRIVER_VERSION: &str = "/usr/local/Ascend/driver/version.info";

#[derive(Serialize)]
pub struct Requirement {
    pub name: &'static str,
    pub present: bool,
    /// Whether it is present in a version that our tests have not used.
    pub untested: bool,
    /// What was found, or why nothing was.
    pub detail: String,
    pub needed_for: &'static str,
    pub install: String,
}

/// A description of what was found, or the reason why nothing was.
type Found = Result<String, String>;

/// Checks every requirement. `sim` is the result of a probe on the virtual NPU, and `cann` that of
/// the `runtime` probe through CANN.
pub fn survey(sim: &ProbeResult, cann: &ProbeResult) -> Vec<Requirement> {
    let need = |name, found: Found, needed_for, install: &str| Requirement {
        name,
        present: found.is_ok(),
        untested: false,
        detail: found.unwrap_or_else(|why| why),
        needed_for,
        install: install.into(),
    };
    let (building, hardware) = ("building programs and kernels", "--backend cann");
    let packaging = "building a kernel for a device";
    let cc = env::var("CC").unwrap_or("cc".into());
    let linker = if env::consts::ARCH == "aarch64" { &cc } else { "aarch64-linux-gnu-gcc" };
    let why = cann.reason.clone().unwrap_or_default();
    let (libraries, devices) = match (cann.get("virtual").as_bool(), cann.passed()) {
        (None, _) => (Err(why), Err("they cannot be counted without CANN".into())),
        (Some(true), _) => (
            Err("the libraries under CANN's names are the virtual NPU's".into()),
            Err(format!("only {} virtual ones", cann.get("devices"))),
        ),
        (Some(false), true) => (Ok(cann_version()), Ok(cann.get("devices").to_string())),
        (Some(false), false) => (Ok(cann_version()), Err(why)),
    };
    let get_rust = "rustup toolchain install stable (rustup: https://rustup.rs)";
    let get_linker = "sudo apt-get install gcc-aarch64-linux-gnu";
    let get_cann = "./Ascend-cann-toolkit_*.run --install && . /usr/local/Ascend/cann/set_env.sh (from https://www.hiascend.com)";
    let get_driver = "sudo ./Ascend-hdk-*-npu-driver_*.run --full (from https://www.hiascend.com)";
    let get_devices = "fit an Atlas A2, A3 or Ascend 950, and see that `npu-smi info` lists it";
    let [package, torch, torch_npu] = python::versions();
    let pytorch = "PyTorch jobs";
    let pinned = |name, version: python::Version, install: &str| {
        let untested = version.as_ref().is_ok_and(|version| !python::is_tested(version));
        let note = if untested { format!(", but only {TESTED} is tested") } else { String::new() };
        let found = version.map(|version| format!("version {version}{note}"));
        Requirement { untested, ..need(name, found, pytorch, install) }
    };
    let package = package.map(|version| format!("version {version}"));
    let get_torch = format!("conda install -c conda-forge 'pytorch={TESTED}=cpu*' numpy pyyaml");
    vec![
        need(
            "virtual-npu",
            sim.reason.clone().map_or(Ok("it runs a kernel".into()), Err),
            "everything that needs no device",
            "export TMPDIR=<a folder that can be written and executed from>",
        ),
        need("rust", rust(), building, get_rust),
        need("c-compiler", first_line(&cc, &["--version"]), building, "sudo apt-get install gcc"),
        need("aarch64-target", target(), packaging, &format!("rustup target add {TARGET}")),
        need("aarch64-linker", first_line(linker, &["--version"]), packaging, get_linker),
        need("cann", libraries, hardware, get_cann),
        need("driver", version_in(DRIVER_VERSION), hardware, get_driver),
        need("devices", devices, hardware, get_devices),
        need("python-package", package, pytorch, "pip install ./python, in a checkout of aicpu"),
        pinned("torch", torch, &get_torch),
        pinned("torch_npu", torch_npu, &format!("pip install --no-deps torch-npu=={TESTED}")),
    ]
}

/// Runs a command and returns the first line that it prints. `command` may have arguments of its
/// own, as in `CC="ccache gcc"`.
fn first_line(command: &str, arguments: &[&str]) -> Found {
    let mut words = command.split_whitespace();
    let output =
        Command::new(words.next().unwrap_or_default()).args(words).args(arguments).output();
    let output = output.map_err(|error| format!("{command}: {error}"))?;
    let line = |bytes| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
    if output.status.success() {
        Ok(line(&output.stdout))
    } else {
        Err(format!("{command}: {}: {}", output.status, line(&output.stderr)))
    }
}

fn rust() -> Found {
    let line = first_line("rustc", &["--version"])?;
    let numbers =
        |text: &str| Vec::from_iter(text.split('.').map_while(|part| part.parse::<u32>().ok()));
    if numbers(line.split(' ').nth(1).unwrap_or_default()) >= numbers(RUST) {
        Ok(line)
    } else {
        Err(format!("{line} is older than {RUST}"))
    }
}

fn target() -> Found {
    let folder = first_line("rustc", &["--print", "target-libdir", "--target", TARGET])?;
    fs::read_dir(folder).map(|_| TARGET.into()).map_err(|_| format!("rustc has no {TARGET}"))
}

fn cann_version() -> String {
    let root = env::var("ASCEND_HOME_PATH").unwrap_or("/usr/local/Ascend/cann".into());
    version_in(&format!("{root}/share/info/runtime/version.info"))
        .unwrap_or_else(|why| format!("it loads, but its version is unknown: {why}"))
}

fn version_in(path: &str) -> Found {
    let text = fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let version = text.lines().find_map(|line| line.strip_prefix("Version="));
    Ok(format!("version {}", version.map_or("unknown", str::trim)))
}
