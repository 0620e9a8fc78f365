//! The custom operators in `tests/c/operator` and `tests/c/cluster`, installed as their page in the manual says.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::c_programs::{Workshop, assert_right};
use crate::{Ran, aicpu_in, runner};

const RANKS: i32 = 3;

fn installed() -> Workshop {
    install("operator", "add_previous")
}

fn install(folder: &str, name: &str) -> Workshop {
    let workshop = Workshop::new();
    workshop.compile(
        &format!("{folder}/kernel.c"),
        &format!("-O2 -shared -fPIC -lccl_kernel -o lib{name}.so"),
    );
    // Whatever the program exports must stay out of the kernel's sight.
    workshop.compile(&format!("{folder}/program.c"), "-rdynamic -lhccl -lascendcl");
    let description = format!("lib{name}.json");
    let source = format!("{}/tests/c/{folder}/{description}", env!("CARGO_MANIFEST_DIR"));
    fs::copy(source, workshop.0.path().join(description)).unwrap();

    let page = include_str!("../../docs/custom-operators-in-c.md");
    let recipe = page.split("```sh").nth(2).and_then(|rest| rest.split("```").next()).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", recipe]).current_dir(&workshop.0);
    shell.envs([("ASCEND_HOME_PATH", "cann"), ("NAME", name)]);
    assert!(shell.status().unwrap().success());
    workshop
}

fn run(workshop: &Workshop, soc: &str, scenarios: &str) -> Ran {
    let machine = json!({"soc": soc, "queue_depth": 256}).to_string();
    workshop.run(scenarios, &[("ASCEND_HOME_PATH", "cann"), ("AICPU_SIM", &machine)])
}

/// Checks that each rank has printed so many outputs under `label`, all of them right.
#[track_caller]
fn assert_outputs(ran: &Ran, label: &str, times: usize) {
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
    let workshop = installed();
    for soc in ["a2", "a3", "a5"] {
        let ran = run(&workshop, soc, "add").expect(0, "");
        assert_outputs(&ran, "pair", 7 * 4 + 4);
        assert_outputs(&ran, "total", 1);
        assert_eq!(ran.stderr, "");
    }
}

#[test]
fn bad_arguments_get_hccls_codes_on_both_sides_and_queue_nothing() {
    let workshop = installed();
    for soc in ["a3", "a5"] {
        // The first communicator leaves a stale handle, whose place the second takes.
        let ran = run(&workshop, soc, "once refusals");
        let ran = ran.expect(0, "HcclChannelAcquire: a channel has at most 4 notifies, not 5");
        assert_outputs(&ran, "pair", 2);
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
    let workshop = installed();
    for (scenario, diagnosis) in [
        ("absent", "rank 2 did not call the matching operation"),
        ("absent", "operation 2 (custom operator)"),
        ("deadlock", "(custom operator) -> rank "),
        ("early", "a kernel returned 1"),
        ("unreleased", "rank 1 stopped in operation 2 (custom operator): it returned without"),
    ] {
        let ran = run(&workshop, "a3", &format!("{scenario} once")).expect(0, diagnosis);
        assert!(ran.stdout.contains("rank 0 failed"), "{scenario}");
        assert_outputs(&ran, "pair", 1);
    }
}

#[test]
fn under_launch_the_checker_passes_the_operator_and_finds_a_missing_handshake() {
    let workshop = installed();
    let runner = runner();
    let launch = |soc, scenario| {
        let command = format!("launch --check --soc {soc} -- {runner} ./program {scenario}");
        aicpu_in(workshop.0.path(), &command, &[("ASCEND_HOME_PATH", "cann")], b"")
    };
    for soc in ["a3", "a5"] {
        assert_outputs(&launch(soc, "add").expect(0, ""), "pair", 7 * 4 + 4);
    }
    launch("a3", "race").expect(1, "error: race: task");
}

/// Runs the all-gather on servers of three and two devices, with all ranks in one process.
fn gather_in_threads(workshop: &Workshop, soc: &str, scenario: &str) -> Ran {
    let machine = json!({"soc": soc, "topology": "3+2"}).to_string();
    workshop
        .run(&format!("{soc} {scenario}"), &[("ASCEND_HOME_PATH", "cann"), ("AICPU_SIM", &machine)])
}

/// The same with a process for each rank, and the checker unless the job is to fail.
fn gather_in_processes(workshop: &Workshop, soc: &str, scenario: &str) -> Ran {
    let script = r#"for rank in 0 1 2 3 4; do RANK=$rank WORLD_SIZE=5 "$@" & all="$all $!"; done
        for process in $all; do wait $process || exit; done"#;
    fs::write(workshop.0.path().join("ranks.sh"), script).unwrap();
    let runner = runner();
    let check = if scenario == "right" { "--check" } else { "" };
    let command = format!(
        "launch {check} --topology 3+2 --soc {soc} -- sh ranks.sh {runner} ./program {soc} {scenario}"
    );
    aicpu_in(workshop.0.path(), &command, &[("ASCEND_HOME_PATH", "cann")], b"")
}

#[test]
fn an_operator_follows_the_rank_graph_to_registered_memory_on_another_server() {
    let workshop = install("cluster", "gather");
    for gather in [gather_in_threads, gather_in_processes] {
        for soc in ["a2", "a3", "a5"] {
            let ran = gather(&workshop, soc, "right")
                .expect(0, "HcclChannelAcquire: COMM_ENGINE_CCU is not supported")
                .expect(0, "HcclThreadAcquire: COMM_ENGINE_AIV is not supported")
                .expect(0, "HcommCcuKernelLaunch: the CCU is not supported")
                .expect(0, "HcommMemReg: aicpu does not support this function");
            assert_right(&ran, 5, 1);
        }
    }
}

#[test]
fn a_rank_that_stays_away_is_named_and_so_is_the_operator() {
    let workshop = install("cluster", "gather");
    for gather in [gather_in_threads, gather_in_processes] {
        gather(&workshop, "a5", "absent")
            .expect(0, "operation 1 (custom AllGather)")
            .expect(0, "rank 4 ");
        gather(&workshop, "a5", "left").expect(0, "the memory of rank 4, which has not acquired");
    }
}
