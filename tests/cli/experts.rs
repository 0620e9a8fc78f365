//! `aicpu run dispatch` and `combine`, and the same operators from C.

use std::fs;

use serde_json::json;
use zerocopy::IntoBytes;

use crate::c_programs::{CProject, assert_right};
use crate::{aicpu, aicpu_in};

const SHAPE: &str = "--ranks 3 --dtype u8 --hidden 2 --experts 6 --top-k 2 --routing routing{rank}";

/// A folder with these files, each given for ranks 0 to 2.
fn folder_with(routings: [&[i32]; 3], tokens: [&[u8]; 3]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (rank, (routing, tokens)) in routings.iter().zip(tokens).enumerate() {
        fs::write(folder.path().join(format!("routing{rank}")), routing.as_bytes()).unwrap();
        fs::write(folder.path().join(format!("tokens{rank}")), tokens).unwrap();
    }
    folder
}

#[test]
fn files_go_to_their_experts_and_come_back() {
    let folder = folder_with([&[3, 2, -1, 2], &[], &[2, 0]], [b"aAbB", b"", b"cC"]);
    let run = |command: &str, output: &str| {
        let command = format!("run {command} {SHAPE} --output {output}{{rank}} --check --json");
        let ran = aicpu_in(folder.path(), &command, &[], b"").expect(0, "");
        assert_eq!(ran.json()["verified"], true);
        [0, 1, 2]
            .map(|rank| fs::read_to_string(folder.path().join(format!("{output}{rank}"))).unwrap())
    };
    assert_eq!(run("dispatch --input tokens{rank}", "rows"), ["cC", "aAbBcCaA", ""]);
    assert_eq!(run("combine --input rows{rank}", "back"), ["aAaA\0\0bB", "", "cCcC"]);
    for operation in ["dispatch", "combine"] {
        let ran = aicpu_in(folder.path(), &format!("run {operation} {SHAPE} --symbolic"), &[], b"");
        assert!(ran.expect(0, "").stdout.contains("proved"));
    }
}

#[test]
fn generated_tokens_verify_on_both_transports() {
    for operation in ["dispatch", "combine"] {
        for flags in
            ["--soc a2 --topology 2x2 --transport hosted", "--soc a5 --seed 3", "--tokens 0"]
        {
            let command =
                format!("run {operation} --hidden 33 --experts 8 --top-k 3 {flags} --check --json");
            let report = aicpu(&command).expect(0, "").json();
            assert_eq!((&report["op"], &report["verified"]), (&json!(operation), &json!(true)));
        }
    }
}

#[test]
fn an_id_out_of_range_fails_and_leaves_the_old_output() {
    let folder = folder_with([&[0, 1], &[], &[2, 6]], [b"aA", b"", b"cC"]);
    fs::write(folder.path().join("rows0"), "old").unwrap();
    let ran =
        aicpu_in(folder.path(), &format!("run dispatch {SHAPE} --output rows{{rank}}"), &[], b"");
    ran.expect(1, "rank 2")
        .expect(1, "token 0 is routed to expert 6, but the 6 experts have the ids 0 to 5");
    assert_eq!(fs::read(folder.path().join("rows0")).unwrap(), b"old");
}

#[test]
fn flags_and_files_that_do_not_fit_are_refused() {
    let folder = folder_with([&[0, 1], &[], &[2, 3, 4]], [b"aAbB", b"", b""]);
    for (arguments, reason) in [
        ("run dispatch --experts 6", "not a multiple of the 4 ranks"),
        ("run dispatch --size 1M", "not --size"),
        ("run combine --mode offload", "no --mode offload"),
        ("run dispatch --algorithm ring", "no choice of --algorithm"),
        ("run dispatch --tokens 4000000000", "the limit is"),
        ("run dispatch --tokens 100000 --hidden 100000", "may have 8 GiB"),
        ("run allreduce --tokens 4", "are for dispatch and combine"),
        ("bench combine", "`aicpu run` times it"),
        ("run dispatch --top-k 2 --routing routing{rank}", "routing2 has 12 bytes"),
        ("run dispatch --routing missing", "missing"),
        ("run dispatch --ranks 1 --routing routing0 --input tokens0", "needs 2 rows of 4096 bytes"),
        ("run dispatch --ranks 1 --routing routing0 --output routing0", "name the same file"),
    ] {
        aicpu_in(folder.path(), arguments, &[], b"").expect(2, reason);
    }
}

#[test]
fn a_c_program_dispatches_a_routing_that_a_compute_task_has_written() {
    let project = CProject::new();
    project.compile("experts.c", "-std=c11 -lhccl -lascendcl");
    assert_right(&project.run("", &[]).expect(0, "aicpu: AicpuDispatch: routing is null"), 3, 1);
}
