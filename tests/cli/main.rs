//! Tests that run the `aicpu` command as a user would.

mod bench;
mod bounds;
mod c_failures;
mod c_libraries;
mod c_operators;
mod c_programs;
mod capture;
#[path = "../fuzz/cases.rs"]
mod cases;
mod clusters;
mod devices;
mod doctor;
mod experts;
mod install;
#[path = "../fuzz/json.rs"]
mod json;
mod launch;
mod mc2_server;
mod new;
mod overruns;
mod own_library;
mod package;
mod proofs;
mod ranktable;
mod real_jobs;
mod replay;
mod run;
mod sandbox;
mod settings;
mod speed;
mod sqe;
mod stuck;
mod ub_set_up;
mod user_operator;
mod wqe;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// The exit status and the output of a program that has ended.
struct RunResult {
    status: i32,
    stdout: String,
    stderr: String,
}

/// The emulator's command if these tests are built for another architecture. Otherwise it is empty.
fn runner() -> String {
    std::env::var("AICPU_TEST_RUNNER").unwrap_or_default()
}

fn aicpu_in(folder: &Path, arguments: &str, variables: &[(&str, &str)], input: &[u8]) -> RunResult {
    run_in(folder, env!("CARGO_BIN_EXE_aicpu"), arguments, variables, input)
}

/// Runs `program` in `folder`. The arguments are split at spaces.
fn run_in(
    folder: &Path,
    program: &str,
    arguments: &str,
    variables: &[(&str, &str)],
    input: &[u8],
) -> RunResult {
    let runner = runner();
    let mut words = runner.split_whitespace().chain([program]).chain(arguments.split_whitespace());
    let mut command = Command::new(words.next().unwrap());
    for variable in [
        "AICPU_LOAD_MODE",
        "AICPU_NATIVE_UB",
        "AICPU_PACKAGE_DIR",
        "ASCEND_HOME_PATH",
        "ASCEND_RT_VISIBLE_DEVICES",
        "HCCL_BUFFSIZE",
        "HCCL_DETERMINISTIC",
        "HCCL_EXEC_TIMEOUT",
    ] {
        command.env_remove(variable);
    }
    command.args(words).current_dir(folder).envs(variables.iter().copied());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

impl From<Output> for RunResult {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        RunResult { status: output.status.code().unwrap(), stdout, stderr }
    }
}

/// Reads a library that one of this project's builds made.
#[allow(unsafe_code)]
fn kernel_from(name: &str, library: Vec<u8>) -> aicpu::Kernel {
    // SAFETY: the sources are ours.
    unsafe { aicpu::Kernel::from_bytes(name, library) }.unwrap()
}

fn aicpu(arguments: &str) -> RunResult {
    aicpu_in(&std::env::temp_dir(), arguments, &[], b"")
}

impl RunResult {
    /// Asserts the exit status, and that standard error contains this text.
    #[track_caller]
    fn expect(self, status: i32, in_stderr: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(in_stderr),
            "status {}, wanted {status} and {in_stderr:?}:\n{}",
            self.status,
            self.stderr
        );
        self
    }

    /// Parses the output of `--json`, and asserts that its `ok` agrees with the exit status.
    #[track_caller]
    fn json(&self) -> Value {
        let object: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(object["ok"], self.status == 0);
        object
    }
}
