//! C programs that capture graphs and replay them.

use crate::c_operators::install;
use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

fn built(source: &str) -> CProject {
    let project = CProject::new();
    project.compile(source, "-std=c11 -lhccl -lascendcl");
    project
}

/// Runs the program on a virtual NPU in another process, under the checker.
fn launch(project: &CProject, arguments: &str) -> RunResult {
    let command = format!("launch --check --devices 2 -- {} ./program {arguments}", runner());
    aicpu_in(project.0.path(), &command, &[], b"")
}

#[test]
fn the_runtime_captures_and_replays_with_canns_restrictions() {
    let project = built("capture_rules.c");
    let refusal = "aicpu: aclrtSynchronizeStream: the stream is being captured\n";
    project.run("", &[]).expect(0, refusal);
    launch(&project, "").expect(0, refusal);
}

/// An emulator is some twenty times slower.
fn replays() -> u32 {
    if runner().is_empty() { 1000 } else { 50 }
}

#[test]
fn operators_are_captured_at_their_first_call_and_replayed_with_changing_data() {
    let project = built("capture_operators.c");
    let ran = project.run(&format!("replay threads {}", replays()), &[]).expect(0, "");
    assert_eq!(ran.stderr, "");
    launch(&project, &format!("replay processes {}", replays())).expect(0, "");
    let command = format!(
        "launch --json --check --devices 2 --soc a5 --link ub -- {} ./program replay processes 20",
        runner()
    );
    let over_ub = aicpu_in(project.0.path(), &command, &[], b"").expect(0, "").json();
    assert!(over_ub["wqes"].as_u64() > Some(20), "{over_ub}");
}

#[test]
fn a_replay_without_its_peer_fails_with_a_diagnosis() {
    let project = built("capture_operators.c");
    let silent = project.run_failing("silent threads 3", &[("HCCL_EXEC_TIMEOUT", "1")]);
    let command = format!("launch --devices 2 -- {} ./program closed processes 3", runner());
    let closed = aicpu_in(project.0.path(), &command, &[], b"");
    for (ran, cause) in
        [(silent, "rank 1 did not call"), (closed, "rank 1 closed the communicator")]
    {
        let ran = ran.expect(0, &format!("aicpu: a graph of device 0: {cause}"));
        assert!(ran.stdout.starts_with(cause), "{}", ran.stdout);
        assert!(ran.stdout.contains("operation 2 (AllReduce in a graph)"), "{}", ran.stdout);
    }
}

#[test]
fn a_custom_operator_is_replayed_from_a_kernel_and_from_host_threads() {
    let project = install("operator", "add_previous");
    let count = replays().to_string();
    let variables = [("ASCEND_HOME_PATH", "cann"), ("REPLAYS", &count)];
    let ran = project.run("graph", &variables).expect(0, "");
    assert_eq!(ran.stdout, format!("{count} replays are right\n").repeat(2 * 3));
    assert_eq!(ran.stderr, "");

    let ran = project.run_failing("graph-early", &variables).expect(0, "a kernel returned 1");
    assert_eq!(ran.stdout.matches("failed").count(), 3, "{}", ran.stdout);
}
