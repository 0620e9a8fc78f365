//! The C programs in `tests/c`, built against what `aicpu sysroot` writes.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::{RunResult, aicpu_in, run_in, runner};

/// How the libraries start a line with one of the checker's findings.
pub const FINDING: &str = "aicpu: checker: ";
/// The exit status of a program that returns what `aclFinalize` does after a finding.
pub const STATUS_AFTER_FINDINGS: i32 = 507_001 % 256;

/// Returns the value of `AICPU_SIM` in `variables`, with the checker turned on.
pub fn checked_machine(variables: &[(&str, &str)]) -> String {
    let machine = variables.iter().find(|(name, _)| *name == "AICPU_SIM");
    let mut machine = machine.map_or(json!({}), |(_, text)| text.parse().unwrap());
    machine["check"] = true.into();
    machine.to_string()
}

/// A temporary folder in which to build C programs, with a sysroot in `cann`.
pub struct CProject(pub tempfile::TempDir);

impl CProject {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        aicpu_in(folder.path(), "sysroot cann", &[], b"").expect(0, "");
        Self(folder)
    }

    /// Compiles for the architecture of these tests.
    #[track_caller]
    pub fn compile(&self, source: &str, flags: &str) {
        self.compile_with(&format!("{}-linux-gnu-gcc", std::env::consts::ARCH), source, flags);
    }

    #[track_caller]
    fn compile_with(&self, compiler: &str, source: &str, flags: &str) {
        let output = Command::new(compiler)
            .current_dir(&self.0)
            .args("-Wall -Wextra -Wpedantic -Werror -pthread -Icann/include -o program".split(' '))
            .arg(format!("{}/tests/c/{source}", env!("CARGO_MANIFEST_DIR")))
            // A cross linker does not follow a library's own search path.
            .args(["-Lcann/lib64", "-Wl,-rpath-link,cann/lib64"])
            .args(flags.split(' '))
            .output()
            .unwrap();
        assert!(output.status.success(), "{source}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Runs the program under the checker, which must find nothing.
    #[track_caller]
    pub fn run(&self, arguments: &str, variables: &[(&str, &str)]) -> RunResult {
        let ran = self.run_with_findings(arguments, variables);
        assert!(!ran.stderr.contains(FINDING), "{arguments}: {}", ran.stderr);
        ran
    }

    /// As [`run`](Self::run), for a program that makes a communicator fail. A rank that has left
    /// may then destroy a notify which a peer has recorded, and that finding is no error here.
    #[track_caller]
    pub fn run_failing(&self, arguments: &str, variables: &[(&str, &str)]) -> RunResult {
        let mut ran = self.run_with_findings(arguments, variables);
        let mut findings = ran.stderr.lines().filter(|line| line.starts_with(FINDING));
        let are_expected = findings.all(|finding| finding.contains("nothing waited for it"));
        assert!(are_expected, "{arguments}: {}", ran.stderr);
        ran.status = if ran.status == STATUS_AFTER_FINDINGS { 0 } else { ran.status };
        ran
    }

    /// As [`run`](Self::run), for a program in which the checker should find something.
    pub fn run_with_findings(&self, arguments: &str, variables: &[(&str, &str)]) -> RunResult {
        let machine = checked_machine(variables);
        let variables =
            [&[("LD_LIBRARY_PATH", "cann/lib64")], variables, &[("AICPU_SIM", &machine)]].concat();
        run_in(
            self.0.path(),
            self.0.path().join("program").to_str().unwrap(),
            arguments,
            &variables,
            b"",
        )
    }
}

fn built(source: &str) -> CProject {
    let project = CProject::new();
    project.compile(source, "-std=c11 -lhccl -lascendcl");
    project
}

#[track_caller]
pub fn assert_right(ran: &RunResult, ranks: u32, times: usize) {
    for rank in 0..ranks {
        let line = format!("rank {rank} of {ranks} is right");
        assert_eq!(ran.stdout.matches(&line).count(), times, "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn every_operator_gives_what_a_plain_loop_does() {
    let project = built("threads.c");
    for soc in ["a2", "a3", "a5"] {
        let ran = project.run("", &[("AICPU_SIM", &json!({"soc": soc}).to_string())]).expect(0, "");
        assert_right(&ran, 3, 1);
        assert_eq!(ran.stderr, "");
    }
}

#[test]
fn communicators_are_configured_named_split_and_grouped() {
    built("communicators.c").run("", &[]).expect(0, "a communicator \"world_sub_9\" already");
}

#[test]
fn bad_arguments_get_hccls_codes_and_a_reason() {
    let ran = built("bad_arguments.c").run("", &[]);
    let ran = ran.expect(0, "aicpu: HcclAllReduce: recvBuf is null\n");
    let ran = ran.expect(0, "AIV only, is not supported").expect(0, "there is no CCU here");
    ran.expect(0, "aicpu: HcclKfcAllocOpArgs: aicpu does not support this function\n");
}

#[test]
fn the_runtime_copies_and_fills_in_stream_order() {
    let project = CProject::new();
    project.compile("runtime.c", "-lacl_rt");
    project.run("", &[]).expect(0, "aclCreateDataBuffer: the virtual NPU does not support");
}

#[test]
fn a_callback_hears_of_streams_that_are_created_and_destroyed() {
    built("stream_states.c").run("", &[]).expect(0, "a callback \"test\" is registered already");
}

#[test]
fn events_give_the_modelled_time() {
    let project = built("stopwatch.c");
    let figures =
        json!({"task_us": 0.5, "copy_us": 3, "copy_gbps": 100, "network_us": 7, "network_gbps": 8});
    let topology = json!({"version": 1, "servers": [1, 1], "figures": figures});
    fs::write(project.0.path().join("cluster.json"), topology.to_string()).unwrap();
    let runner = runner();
    let command = format!("launch --check --topology cluster.json --soc a5 -- {runner} ./program");
    let ran = aicpu_in(project.0.path(), &command, &[], b"").expect(0, "");

    // The time covers three copies of a million bytes, and the second event. Between servers, it
    // also covers a record and a wait.
    let micros = |latency: f64, gbps: f64| 3.0 * (latency + 1e3 / gbps) + 0.5;
    let (copy, network) = (
        format!("copy {:.2}", micros(3.0, 100.0)),
        format!("network {:.2}", micros(7.0, 8.0) + 2.0 * 0.5),
    );
    let mut lines = Vec::from_iter(ran.stdout.lines());
    lines.sort();
    assert_eq!(lines, [&copy, &copy, &network, &network]);
}

#[test]
fn every_synchronize_call_returns_the_failure_and_its_diagnosis() {
    let project = built("failures.c");
    for way in ["stream", "event", "device", "follower", "query", "full", "async", "timeout"] {
        let ran = project.run_failing(way, &[]).expect(0, "aicpu: a stream of device 0: ");
        assert!(ran.stdout.contains("Recv from rank 1"), "{way}: {}", ran.stdout);
        assert!(ran.stderr.contains(ran.stdout.trim_end()), "{way}: {}", ran.stderr);
    }
}

#[test]
fn a_users_own_libhccl_wins_whatever_the_link_order() {
    let project = CProject::new();
    fs::create_dir(project.0.path().join("own")).unwrap();
    project.compile("own_hccl.c", "-shared -fPIC -lhcomm -o own/libhccl.so");
    for order in ["-lhccl -lascendcl", "-lascendcl -lhcomm -lhccl"] {
        project.compile("broadcast.c", order);
        assert_eq!(project.run("", &[]).expect(0, "").stdout, "the data has moved\n");
        let ran = project.run("", &[("LD_LIBRARY_PATH", "own:cann/lib64")]).expect(0, "");
        assert_eq!(ran.stdout, "my own broadcast to 2 ranks\n".repeat(2));
    }
}

#[test]
fn a_sysroot_is_updated_but_other_files_are_left_alone() {
    let CProject(folder) = CProject::new();
    let sysroot = |name| aicpu_in(folder.path(), &format!("sysroot {name} --json"), &[], b"");
    let [header, list, foreign] =
        ["cann/include/hccl/hccl.h", crate::sandbox::LIST, "real/lib64/libhccl.so"]
            .map(|name| folder.path().join(name));
    let original = fs::read(&header).unwrap();
    fs::create_dir_all(foreign.parent().unwrap()).unwrap();
    for path in [&header, &list, &foreign] {
        fs::write(path, "mine").unwrap();
    }

    assert_eq!(sysroot("cann").expect(0, "").json()["lib64"], "cann/lib64");
    sysroot("real").expect(2, "real/lib64/libhccl.so is there already");
    sysroot("real/lib64/libhccl.so").expect(2, "cannot write a sysroot in");
    assert_eq!(fs::read(header).unwrap(), original);
    assert_eq!([list, foreign].map(|path| fs::read_to_string(path).unwrap()), ["mine"; 2]);
    assert!(!folder.path().join("real/include").exists());
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_headers_are_also_cpp() {
    let project = CProject::new();
    project.compile_with("g++", "threads.c", "-std=c++11 -lhccl -lascendcl");
    assert_right(&project.run("", &[]).expect(0, ""), 3, 1);
}

#[test]
#[ignore = "needs Open MPI"]
fn ranks_are_processes_under_mpirun() {
    let project = CProject::new();
    project.compile_with("mpicc", "processes.c", "-lhccl -lascendcl");
    let devices = ["0", "1", "2"].map(|id| json!({"rank_id": id, "device_id": id}));
    let table = json!({
        "version": "1.0", "status": "completed", "server_count": "1",
        "server_list": [{"server_id": "only", "device": devices}],
    });
    fs::write(project.0.path().join("table.json"), table.to_string()).unwrap();
    let command = "launch --check --devices 3 -- mpirun --allow-run-as-root --oversubscribe -n 3 \
        --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo ./program table.json";
    assert_right(&aicpu_in(project.0.path(), command, &[], b"").expect(0, ""), 3, 2);
}

#[test]
fn the_profiler_records_a_host_threads_tasks() {
    let project = CProject::new();
    project.compile("profiler.c", "-std=c11 -lhccl -lhcomm -lmsprofiler -lascendcl");
    project.run("", &[]).expect(0, "");
    let file = fs::read(project.0.path().join("profile/aicpu-profile.json")).unwrap();
    let file: serde_json::Value = serde_json::from_slice(&file).unwrap();
    let tasks = file["reports"].as_array().unwrap().iter().filter(|it| it["kind"] == "task");
    assert_eq!(Vec::from_iter(tasks.map(|task| &task["name"])), ["Notify_Record", "Notify_Wait"]);
}
