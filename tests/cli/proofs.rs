//! `aicpu launch --symbolic`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::c_programs::{CProject, assert_right};
use crate::own_library::{Fault, OwnLibrary, Ranks, lines_of_ranks};
use crate::{RunResult, aicpu_in, runner};

/// With three ranks, this many elements take two slices of the staging buffer.
const COUNT: usize = 200_000;

fn launch(project: &CProject, flags: &str) -> RunResult {
    aicpu_in(project.0.path(), &format!("launch {flags} -- {} ./program", runner()), &[], b"")
}

#[test]
fn a_users_own_operator_is_proved_and_the_programs_own_check_passes() {
    let library = OwnLibrary::build();
    for (ranks, words) in
        [(Ranks::Threads, ""), (Ranks::Processes, "in-place"), (Ranks::Threads, "memset in-place")]
    {
        let arguments = format!("3 {COUNT} 2 {words}");
        let ran =
            library.launch("--symbolic --check", ranks, &arguments, Fault::None).expect(0, "");
        assert_right(&ran, 3, 2);
        let proof = "HcclReduceScatter: 3 ranks, 2400000 bytes, proved; 2 calls, with a mean of ";
        assert!(ran.stdout.contains(proof), "{}", ran.stdout);
    }
}

#[test]
fn a_proofs_time_is_what_the_timing_events_of_a_real_run_give() {
    let library = OwnLibrary::build();
    let real = library.launch("", Ranks::Threads, "3 5000 1 timed", Fault::None).expect(0, "");
    let times = real.stdout.lines().filter_map(|line| line.split_once("the first call took "));
    let slowest = times.map(|(_, time)| time.parse().unwrap()).fold(0.0, f64::max);
    let flags = "--symbolic --check --json";
    let proved =
        library.launch(flags, Ranks::Processes, "3 5000 3 unfilled queued blind", Fault::None);
    let report = proved.expect(0, "").json();
    assert_eq!(report["verified"], true);
    assert_eq!(report["proofs"][0]["calls"], 3);
    // The second event takes 1 us.
    let time = report["proofs"][0]["model_time_us"].as_f64().unwrap();
    assert!((time + 1.0 - slowest).abs() < 0.002, "{time} and {slowest}");
}

#[test]
fn half_a_gibibyte_on_each_of_sixteen_ranks_is_proved() {
    let (flags, arguments) = ("--symbolic --json --topology 2x8 --soc a5", "16 8388608 1 memset");
    // Under an emulator, computing the outputs for the program's check would take minutes.
    let words = if runner().is_empty() { "" } else { "blind" };
    let arguments = format!("{arguments} {words}");
    let ran = OwnLibrary::build().launch(flags, Ranks::Threads, &arguments, Fault::None);
    let proof = &ran.expect(0, "").json()["proofs"][0];
    assert_eq!([&proof["ranks"], &proof["bytes"]], [16, 512 << 20]);
}

#[test]
fn a_wrong_operator_is_refuted_even_where_the_programs_data_hides_it() {
    let library = OwnLibrary::build();
    // All blocks of an input are equal, so the program's own check passes.
    let arguments = format!("3 {COUNT} 1 memset");
    let ran = library.launch("--symbolic --json", Ranks::Processes, &arguments, Fault::WrongBlock);
    let slot = (2 << 20) / 4 / 3;
    let (right, wrong) = (2 * COUNT + slot, COUNT + slot);
    let message = format!(
        "HcclReduceScatter is wrong on rank 2: elements {slot}..{COUNT} should be the i32 sum of \
         the input of ranks 0 to 2 from element {right}, but are the i32 sum of the input of rank 0 \
         from element {wrong} and the input of ranks 1 to 2 from element {right}"
    );
    let report = ran.expect(1, &message).expect(1, "rank 2 of 3 is right").json();
    assert_eq!(report["cause"], json!({"kind": "wrong-result", "ranks": [2], "message": message}));
    assert_eq!((&report["verified"], &report["proofs"]), (&json!(false), &json!([])));

    // The second call reuses what the first has left in the staging buffers. The program reads
    // what a real run would give, and fails too.
    let ran = library.launch("--symbolic", Ranks::Threads, "3 100 2", Fault::StaleData);
    ran.expect(1, "data from outside this call").expect(1, "found[index] is");
}

#[test]
fn an_operator_of_another_name_is_described_but_not_proved() {
    let arguments = format!("3 {COUNT} 1 custom");
    let ran =
        OwnLibrary::build().launch("--symbolic --json", Ranks::Threads, &arguments, Fault::None);
    let report = ran.expect(0, "rank 2 of 3 is right").json();
    assert_eq!((&report["verified"], &report["proofs"]), (&json!(false), &json!([])));
    let read = |rank| {
        let made_of =
            format!("the i32 sum of buffer 0 of devices 0 to 2 from element {}", rank * COUNT);
        json!({"device": rank, "bytes": {"start": 0, "end": 4 * COUNT}, "made_of": made_of})
    };
    assert_eq!(report["read_back"], Value::from_iter((0..3).map(read)));
}

#[test]
fn a_launch_that_shows_nothing_fails() {
    let library = OwnLibrary::build();
    for arguments in ["3 1000 1 custom blind", "3 1000 0"] {
        let ran = library.launch("--symbolic --json", Ranks::Threads, arguments, Fault::None);
        assert_eq!(ran.expect(1, "nothing was proved").json()["cause"]["kind"], "unproved");
    }
}

#[test]
fn every_operator_of_our_own_library_is_proved() {
    let project = CProject::new();
    project.compile("threads.c", "-lhccl -lascendcl");
    let ran = launch(&project, "--symbolic --check --json").expect(0, "rank 2 of 3 is right");
    let report = ran.json();
    let proved = report["proofs"].as_array().unwrap().iter().map(|it| it["op"].as_str().unwrap());
    let all = "AllGather AllGatherV AllReduce AlltoAll AlltoAllV AlltoAllVC Broadcast Reduce \
        ReduceScatter ReduceScatterV Scatter Send/HcclRecv";
    let all = BTreeSet::from_iter(all.split(' ').map(|name| format!("Hccl{name}")));
    assert_eq!(BTreeSet::from_iter(proved.map(String::from)), all);
    assert_eq!(report["verified"], true);
}

#[test]
fn the_host_reads_the_very_bits_of_a_real_run() {
    let project = CProject::new();
    project.compile("in_place.c", "-lhccl -lascendcl");
    let [real, symbolic] =
        ["", "--symbolic"].map(|flags| launch(&project, flags).expect(0, "").stdout);
    assert_eq!(lines_of_ranks(&real).len(), 15);
    assert_eq!(lines_of_ranks(&symbolic), lines_of_ranks(&real));
    assert!(
        symbolic.contains("HcclAllReduce: 3 ranks, 160004 bytes, proved; 32 calls"),
        "{symbolic}"
    );
}

#[test]
fn rounds_and_proofs_leave_a_right_program_right() {
    let project = crate::c_programs::CProject::new();
    project.compile("undisturbed.c", "-lhccl -lascendcl");
    project.run("timed", &[]).expect(0, "");
    let command = format!("launch --symbolic --check -- {} ./program shared", crate::runner());
    let ran = crate::aicpu_in(project.0.path(), &command, &[], b"").expect(0, "");
    assert_eq!(ran.stdout.matches("proved").count(), 2, "{}", ran.stdout);
}
