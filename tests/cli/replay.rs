//! Under `aicpu launch`, modelled times and seeded schedules do not depend on the hosts' real speed.

use std::collections::BTreeSet;

use serde_json::json;

use crate::c_programs::CProject;
use crate::own_library::{Fault, OwnLibrary, Ranks, lines_of_ranks};
use crate::{aicpu_in, runner};

/// Three ways to run one program. A slow rank is 0.7 s late for each call, which is long enough for
/// the others' watchdogs to poll.
const WAYS: [(Ranks, &str); 3] =
    [(Ranks::Threads, ""), (Ranks::Processes, "slow-first"), (Ranks::Threads, "slow-last")];

#[test]
fn timing_events_give_the_same_times_whichever_rank_is_slow() {
    let library = OwnLibrary::build();
    let [prompt, others @ ..] = WAYS.map(|(ranks, slow)| {
        let ran = library.launch("", ranks, &format!("3 5000 2 timed {slow}"), Fault::None);
        lines_of_ranks(&ran.expect(0, "").stdout)
    });
    assert_eq!(others, [prompt.clone(), prompt.clone()]);

    // Setting up threads, channels and contexts is the host's work, and takes no modelled time.
    let times = |what| {
        let lines = prompt.iter().filter_map(|line| line.split_once(what));
        Vec::from_iter(lines.map(|(_, time)| time.parse::<f64>().unwrap()))
    };
    assert_eq!(times("the first call took ").len(), 3);
    assert_eq!(times("the first call took "), times("a later call took "));
}

#[test]
fn the_summary_and_the_proofs_are_the_same_whichever_rank_is_slow() {
    let library = OwnLibrary::build();
    let [prompt, others @ ..] = WAYS.map(|(ranks, slow)| {
        let arguments = format!("3 5000 2 {slow}");
        let ran = library.launch("--summary --symbolic --json", ranks, &arguments, Fault::None);
        let mut report = ran.expect(0, "").json();
        // A thread's name has its handle, which depends on the other ranks of its process.
        let path = report["summary"]["critical_path"].as_array_mut().unwrap();
        path.iter_mut().for_each(|step| step["thread"] = "".into());
        report
    });
    assert!(prompt["summary"]["critical_path"].as_array().unwrap().len() > 3, "{prompt}");
    assert_eq!(others, [prompt.clone(), prompt]);
}

#[test]
fn a_seed_finds_a_race_and_replays_it() {
    let library = OwnLibrary::build();
    let run = |seed, (ranks, slow), fault| {
        let arguments = format!("3 5000 2 lenient {slow}");
        let ran = library.launch(&format!("--seed {seed}"), ranks, &arguments, fault);
        lines_of_ranks(&ran.expect(0, "").stdout)
    };
    let right = run(0, WAYS[0], Fault::None);
    let wrong = (1..20).map(|seed| (seed, run(seed, WAYS[0], Fault::Race)));
    let wrong = Vec::from_iter(wrong.filter(|(_, found)| *found != right).take(2));
    assert_eq!(BTreeSet::from_iter(wrong.iter().map(|(_, found)| found)).len(), 2);
    for ((seed, found), way) in wrong.into_iter().zip(&WAYS[1..]) {
        assert_eq!(run(seed, *way, Fault::Race), found, "seed {seed}, {way:?}");
    }
}

#[test]
fn work_begins_without_a_host_that_waits_elsewhere_but_not_without_a_shared_thread() {
    let project = CProject::new();
    project.compile("one_thread.c", "-lhccl -lascendcl");
    let launch = |scenario| {
        let command = format!("launch --summary --json -- {} ./program {scenario}", runner());
        aicpu_in(project.0.path(), &command, &[], b"")
    };
    assert_eq!(launch("all").expect(0, "").json()["late_devices"], json!([]));
    let ran = launch("pair").expect(0, "note: work began without the hosts of devices [2]");
    assert_eq!(ran.json()["late_devices"], json!([2]));
}
