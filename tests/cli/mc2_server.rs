//! The MC2 server against the client in `tests/c/mc2`, which shares no definition with it.

use serde_json::{Value, json};

use crate::c_programs::CProject;
use crate::{aicpu_in, runner};

const ALL: &[&str] = &["a2", "a3", "a5"];
/// The chips on which Ascend C has an AlltoAllV.
const UNEVEN: &[&str] = &["a3", "a5"];

fn built() -> CProject {
    let project = CProject::new();
    project.compile("mc2/program.c", "-std=c11 -lhccl -lascendcl");
    project
}

/// The chips to try. Under an emulator, the last one is enough.
fn chips(all: &'static [&'static str]) -> &'static [&'static str] {
    if runner().is_empty() { all } else { &all[all.len() - 1..] }
}

#[track_caller]
fn assert_passes(project: &CProject, scenario: &str, machine: &Value) {
    let ran =
        project.run(scenario, &[("AICPU_SIM", &machine.to_string()), ("HCCL_EXEC_TIMEOUT", "120")]);
    assert_eq!(ran.stdout, format!("{scenario}: ok\n"), "{machine}: {}", ran.stderr);
}

#[test]
fn every_kind_of_message_gives_what_a_plain_loop_does() {
    let project = built();
    for (scenarios, socs, devices) in [
        (
            "reductions versions garbage skip-own interleaved full-ring relaunch mended-message",
            ALL,
            3,
        ),
        ("traces", ALL, 4),
        ("large", ALL, 2),
        ("all-to-all-v mended-extension two-groups", UNEVEN, 4),
        ("bytes sync sync-on-steps sync-early source-first windows batch-write", &["a3"], 4),
        ("windows", &["a2"], 4),
    ] {
        for scenario in scenarios.split(' ') {
            for soc in chips(socs) {
                assert_passes(&project, scenario, &json!({"soc": soc, "devices": devices}));
            }
        }
    }
    for scenario in ["windows", "batch-write"] {
        assert_passes(&project, scenario, &json!({"soc": "a2", "topology": "2x2"}));
    }
}

#[test]
fn a_client_in_another_process_runs_in_seeded_rounds() {
    let project = built();
    for scenario in ["interleaved", "sync"] {
        let command =
            format!("launch --devices 4 --check --seed 5 -- {} ./program {scenario}", runner());
        let ran = aicpu_in(project.0.path(), &command, &[("HCCL_EXEC_TIMEOUT", "120")], b"");
        assert_eq!(ran.expect(0, "").stdout, format!("{scenario}: ok\n"));
    }
}

#[test]
fn a_bad_message_or_a_silent_client_is_named_with_its_rank_message_and_turn() {
    let project = built();
    let stopped = "the kernel of rank 1 stopped in operation 1 (MC2 server): ";
    let refused =
        |reason| format!("{stopped}MC2 message 1 cannot start its turn 1, because {reason}");
    let soon = [
        ("unknown-type", refused("its type is 77")),
        ("bad-data-type", refused("its data type is 99")),
        ("own-group", refused("it waits for group 0, which is not another group")),
        ("stepped-all-to-all", refused("its step size is 1")),
        ("strided-all-to-all-v", refused("its stride is 8")),
        ("outside", format!("{stopped}turn 3 of MC2 message 1 uses memory at")),
    ];
    let at_the_timeout = [
        ("torn-message", refused("it is torn")),
        ("torn-extension", refused("its extension is torn")),
        ("no-commit", "rank 1 needs turn 2 of MC2 message 1".into()),
        ("no-finalize", format!("{stopped}the compute kernel did not post MC2 message 2 within")),
    ];
    // The timeout is in real time, which a healthy client under an emulator could use up.
    let short = if runner().is_empty() { "2" } else { "8" };
    let machine = json!({"soc": "a3", "devices": 2}).to_string();
    let cases =
        soon.map(|case| (case, "120")).into_iter().chain(at_the_timeout.map(|case| (case, short)));
    std::thread::scope(|scope| {
        for ((scenario, diagnosis), timeout) in cases {
            let (project, variables) =
                (&project, [("AICPU_SIM", &*machine), ("HCCL_EXEC_TIMEOUT", timeout)]);
            let run = move || drop(project.run_failing(scenario, &variables).expect(2, &diagnosis));
            if timeout == short { drop(scope.spawn(run)) } else { run() }
        }
    });
}
