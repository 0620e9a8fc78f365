//! `--kernel`: a user's operator in `run` and `bench`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{RunResult, aicpu, aicpu_in};

const PAGE: &str = include_str!("../../docs/kernels.md");
const OPERATORS: &str = include_str!("../data/operators.rs.in");

/// The page's first block of code in `language`.
fn block(language: &str) -> &'static str {
    PAGE.split("```").find_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).unwrap()
}

/// A folder with the project `my project`.
struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        aicpu_in(folder.path(), "new mine", &[], b"").expect(0, "");
        fs::rename(folder.path().join("mine"), folder.path().join("my project")).unwrap();
        Self(folder)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn append(&self, file: &str, text: &str) {
        let file = format!("my project/{file}");
        fs::write(self.0.path().join(&file), self.read(&file) + text).unwrap();
    }

    /// Runs the command with `--kernel` and this path, which may have spaces.
    fn run_with(&self, kernel: impl AsRef<Path>, arguments: &str) -> RunResult {
        let mut command = Command::new(env!("CARGO_BIN_EXE_aicpu"));
        command.args(arguments.split(' ')).arg("--kernel").arg(kernel.as_ref());
        command.current_dir(&self.0).output().unwrap().into()
    }

    fn run(&self, arguments: &str) -> RunResult {
        self.run_with("my project", arguments)
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).expect(0, "").json()
    }
}

#[test]
fn conflicting_flags_and_paths_without_a_project_are_refused() {
    let empty = tempfile::tempdir().unwrap();
    fs::write(empty.path().join("file"), "").unwrap();
    for (arguments, reason) in [
        ("reduce --kernel missing", "--kernel missing: No such file"),
        ("reduce --kernel file", "--kernel file: it is not a folder"),
        ("reduce --kernel .", "no kernel/Cargo.toml, so it is not a project"),
        ("allreduce --kernel . --algorithm ring", "cannot be used with '--algorithm"),
        ("reduce --kernel . --mode offload", "--kernel has no --mode offload"),
        ("reduce --kernel . --backend cann", "--kernel is for the virtual NPU"),
        ("barrier --kernel .", "no result to verify"),
        ("mc2 --kernel .", "mc2"),
    ] {
        for command in ["run", "bench"] {
            aicpu_in(empty.path(), &format!("{command} {arguments}"), &[], b"").expect(2, reason);
        }
    }
}

/// These steps share one test, because they share one build of the kernel. The dependencies' builds
/// are those of our own kernels, through `AICPU_KERNEL_TARGET_DIR`.
#[test]
#[ignore = "builds a kernel; .ci/run runs it"]
fn a_users_operators_run_in_place_of_ours() {
    let project = Project::new();
    project.append("kernel/src/lib.rs", &format!("{}{OPERATORS}", block("rust")));
    project.append("kernel/Cargo.toml", block("toml"));
    project.run("run reduce --dtype i16 --op max --root 2 --check").expect(0, "building");

    right_ones_are_verified_timed_and_traced(&project);
    ours_is_shown_beside_them(&project);
    wrong_ones_fail(&project);

    project.append("kernel/src/lib.rs", "compile_error!(\"my mistake\");\n");
    let failure = project.run("run reduce --json").expect(1, "kernel/src/lib.rs:").json();
    assert_eq!(failure["cause"]["kind"], "build");
    assert!(failure["error"].as_str().unwrap().contains("my mistake"), "{failure}");
    project.append("kernel/Cargo.toml", "threads = 2\n");
    project.run("run reduce").expect(2, "unknown field `threads`");
    project
        .run_with("my project/vendor/aicpu/shared", "run reduce")
        .expect(2, "not a kernel crate");
}

fn right_ones_are_verified_timed_and_traced(project: &Project) {
    let gather = "run allgather --topology 2x2 --size 10K --buffer 16K --check";
    let proved = project.json(&format!("{gather} --symbolic --summary --trace trace.json"));
    assert!(proved["verified"] == true && proved["algorithm"].is_null(), "{proved}");
    assert!(proved["summary"]["bound_ratio"].as_f64().unwrap() > 1.0, "{proved}");
    let trace: Value = serde_json::from_str(&project.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let entries = events.iter().filter(|event| !event["args"]["sqe"].is_null()).count();
    assert!(proved["sqes"] == entries && proved["builtin"]["sqes"] != entries, "{proved}");

    let seeded = project.json(&format!("{gather} --seed 5 --soc a5 --transport hosted"));
    assert_eq!(seeded["verified"], true);
    let by_crate = project.run_with("my project/kernel", "run broadcast --root 1 --check");
    assert!(!by_crate.expect(0, "").stderr.contains("building"));
}

fn ours_is_shown_beside_them(project: &Project) {
    let flags = "allgather --topology 2x2 --symbolic";
    let alone = aicpu(&format!("run {flags} --json")).json();
    let both = project.json(&format!("run {flags}"));
    for key in ["algorithm", "sqes", "model_time_us"] {
        assert_eq!(both["builtin"][key], alone[key], "{both}");
    }
    assert_eq!(both["bound_us"], alone["bound_us"]);

    let sweep = format!("bench {flags} -b 4K -e 4M -f 1024 -n 2 -w 1");
    let (alone, both) = (aicpu(&format!("{sweep} --json")).json(), project.json(&sweep));
    for (size, key) in [(0, "time_us"), (1, "time_us"), (1, "algorithm")] {
        assert_eq!(both["rows"][size]["builtin"][key], alone["rows"][size][key], "{both}");
    }
    let micros = format!(" {:.2} ", alone["rows"][1]["time_us"].as_f64().unwrap());
    assert!(project.run(&sweep).stdout.lines().last().unwrap().contains(&micros));

    // The same entries take the same time, so neither side is charged for anything else.
    let text = project.run("run send").expect(0, "").stdout;
    assert!(text.contains("the built-in operator") && text.contains("1.00 times"), "{text}");
}

fn wrong_ones_fail(project: &Project) {
    for command in ["run scatter", "run scatter --symbolic", "bench scatter -e 4K -p 4 -n 1"] {
        let failure = project.run(&format!("{command} --json")).expect(1, "rank 1").json();
        assert_eq!(failure["cause"]["kind"], "wrong-result");
    }
    let source = project.read("my project/kernel/src/lib.rs");
    let line = 1 + source.lines().position(|line| line.ends_with("// the race")).unwrap();
    let racy = project.run("run broadcast --size 2K --buffer 1K --check");
    racy.expect(1, "race").expect(1, &format!("kernel/src/lib.rs:{line})"));

    project.run("run alltoall").expect(2, "my project has no entry point AllToAll");
    for command in ["run allreduce", "bench allreduce -e 1K --transport hosted"] {
        project.run(command).expect(2, "the fields of AllReduce must have these names and types");
    }
}
