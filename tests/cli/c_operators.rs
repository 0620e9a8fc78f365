//! The custom operators in `tests/c/operator` and `tests/c/cluster`, installed by the steps in
//! `docs/custom-operators-in-c.md`.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::c_programs::{CProject, FINDING, STATUS_AFTER_FINDINGS, assert_right};
use crate::{RunResult, aicpu_in, runner};

const RANKS: i32 = 3;

fn installed() -> CProject {
    install("operator", "add_previous")
}

pub fn install(folder: &str, name: &str) -> CProject {
    let project = CProject::new();
    project.compile(
        &format!("{folder}/kernel.c"),
        &format!("-O2 -shared -fPIC -lccl_kernel -o lib{name}.so"),
    );
    // `-rdynamic` exports the program's symbols, to show that the kernel does not bind to them.
    project.compile(&format!("{folder}/program.c"), "-rdynamic -lhccl -lascendcl");
    let description = format!("lib{name}.json");
    let source = format!("{}/tests/c/{folder}/{description}", env!("CARGO_MANIFEST_DIR"));
    fs::copy(source, project.0.path().join(description)).unwrap();

    let page = include_str!("../../docs/custom-operators-in-c.md");
    let recipe = page.split("```sh").nth(2).and_then(|rest| rest.split("```").next()).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", recipe]).current_dir(&project.0);
    shell.envs([("ASCEND_HOME_PATH", "cann"), ("NAME", name)]);
    assert!(shell.status().unwrap().success());
    project
}

/// `soc` may be followed by a space and a link.
fn run(project: &CProject, soc: &str, scenarios: &str) -> RunResult {
    let (soc, link) = soc.split_once(' ').map_or((soc, None), |(soc, link)| (soc, Some(link)));
    let machine = json!({"soc": soc, "link": link, "queue_depth": 256}).to_string();
    project.run(scenarios, &[("ASCEND_HOME_PATH", "cann"), ("AICPU_SIM", &machine)])
}

/// Asserts that each rank has printed `times` outputs under `label`, and that all are right.
#[track_caller]
fn assert_outputs(ran: &RunResult, label: &str, times: usize) {
    let input = |rank: i32, index: i32| (rank % RANKS + 1) * 10000 + index;
    let pair = |rank, index| input(rank, index) + input(rank + RANKS - 1, index);
    for rank in 0..RANKS {
        let value = |index| match label {
            "pair" => pair(rank, index),
            _ => (0..RANKS).map(|rank| pair(rank, index)).sum(),
        };
        let expected = String::from_iter((0..1001).map(|index| format!(" {}", value(index))));
        let start = format!("{label} {rank}");
        let right =
            ran.stdout.lines().filter_map(|line| Some(line.strip_prefix(&start)? == expected));
        assert_eq!(Vec::from_iter(right), vec![true; times], "{start}: {}", ran.stderr);
    }
}

#[test]
fn every_kind_of_transfer_gives_the_sum_from_a_kernel_and_from_the_host() {
    let project = installed();
    for soc in ["a2", "a3", "a5", "a5 ub"] {
        let ran = run(&project, soc, "add").expect(0, "");
        assert_outputs(&ran, "pair", 7 * 4 + 4);
        assert_outputs(&ran, "total", 1);
        assert_eq!(ran.stderr, "");
    }
}

#[test]
fn bad_arguments_get_hccls_codes_on_both_sides_and_queue_nothing() {
    let project = installed();
    for soc in ["a3", "a5", "a5 ub"] {
        // The first communicator leaves a stale handle, and the second one reuses its slot.
        let ran = run(&project, soc, "once refusals");
        let ran = ran.expect(0, "HcclChannelAcquire: a channel has at most 64 notifies, not 65");
        assert_outputs(&ran, "pair", 2);
        assert!(ran.stdout.contains(if soc.ends_with("ub") { "drain 0\n" } else { "drain 5\n" }));
        for (side, count) in [("host ", 49), ("kernel ", 29)] {
            let calls =
                Vec::from_iter(ran.stdout.lines().filter_map(|line| line.strip_prefix(side)));
            assert_eq!(calls.len(), count, "{side}");
            for call in calls {
                let mut codes = call.split(' ');
                assert_eq!(codes.next(), codes.next(), "{side}{call}");
            }
        }
    }
}

#[test]
fn a_failure_is_diagnosed_and_the_next_communicator_works() {
    let project = installed();
    for (scenario, diagnosis) in [
        ("absent", "rank 2 did not call the matching operation"),
        ("absent", "operation 2 (custom operator)"),
        ("deadlock", "(custom operator) -> rank "),
        ("early", "a kernel returned 1"),
        ("unreleased", "rank 1 stopped in operation 2 (custom operator): it returned without"),
    ] {
        let variables = [("ASCEND_HOME_PATH", "cann"), ("AICPU_SIM", r#"{"queue_depth": 256}"#)];
        let ran = project.run_failing(&format!("{scenario} once"), &variables).expect(0, diagnosis);
        assert!(ran.stdout.contains("rank 0 failed"), "{scenario}");
        assert_outputs(&ran, "pair", 1);
    }
}

#[test]
fn under_launch_the_checker_passes_the_operator_and_finds_a_missing_handshake() {
    let project = installed();
    let runner = runner();
    let launch = |soc, scenario| {
        let command = format!("launch --check --soc {soc} -- {runner} ./program {scenario}");
        aicpu_in(project.0.path(), &command, &[("ASCEND_HOME_PATH", "cann")], b"")
    };
    for soc in ["a3", "a5 --link ub"] {
        assert_outputs(&launch(soc, "add").expect(0, ""), "pair", 7 * 4 + 4);
    }
    launch("a3", "race").expect(1, "error: race: task");
}

#[test]
fn outside_launch_a_finding_is_printed_and_fails_aclfinalize() {
    let ran = installed().run_with_findings("race", &[("ASCEND_HOME_PATH", "cann")]);
    ran.expect(STATUS_AFTER_FINDINGS, FINDING);
}

/// Runs the all-gather on servers of three and two devices, with all ranks in one process.
fn gather_in_threads(project: &CProject, soc: &str, scenario: &str) -> RunResult {
    let machine = json!({"soc": soc, "topology": "3+2"}).to_string();
    let run = if scenario == "right" { CProject::run } else { CProject::run_failing };
    run(
        project,
        &format!("{soc} {scenario}"),
        &[("ASCEND_HOME_PATH", "cann"), ("AICPU_SIM", &machine)],
    )
}

/// Runs the all-gather with a process for each rank. The checker is on unless the job should fail,
/// because `aicpu launch` would then fail for a notify that is left set.
fn gather_in_processes(project: &CProject, soc: &str, scenario: &str) -> RunResult {
    let script = r#"for rank in 0 1 2 3 4; do RANK=$rank WORLD_SIZE=5 "$@" & all="$all $!"; done
        for process in $all; do wait $process || exit; done"#;
    fs::write(project.0.path().join("ranks.sh"), script).unwrap();
    let runner = runner();
    let check = if scenario == "right" { "--check" } else { "" };
    let command = format!(
        "launch {check} --topology 3+2 --soc {soc} -- sh ranks.sh {runner} ./program {soc} {scenario}"
    );
    aicpu_in(project.0.path(), &command, &[("ASCEND_HOME_PATH", "cann")], b"")
}

#[test]
fn an_operator_follows_the_rank_graph_to_registered_memory_on_another_server() {
    let project = install("cluster", "gather");
    for gather in [gather_in_threads, gather_in_processes] {
        for soc in ["a2", "a3", "a5"] {
            let ran = gather(&project, soc, "right")
                .expect(0, "HcclChannelAcquire: COMM_ENGINE_CCU is not supported")
                .expect(0, "HcclThreadAcquire: COMM_ENGINE_AIV is not supported")
                .expect(0, "HcommCcuKernelLaunch: the CCU is not supported")
                .expect(0, "HcommMemReg: aicpu does not support this function");
            assert_right(&ran, 5, 1);
        }
    }
}

#[test]
fn the_diagnosis_names_an_absent_rank_and_the_operator() {
    let project = install("cluster", "gather");
    for gather in [gather_in_threads, gather_in_processes] {
        gather(&project, "a5", "absent")
            .expect(0, "operation 1 (custom AllGather)")
            .expect(0, "rank 4 ");
        gather(&project, "a5", "left").expect(0, "the memory of rank 4, which has not acquired");
    }
}
