//! `aicpu run`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{RunResult, aicpu, aicpu_in, runner};

#[test]
fn send_copies_a_file_on_every_chip() {
    let folder = tempfile::tempdir().unwrap();
    let mut large = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    for (soc, content) in ["a2", "a3", "A5"]
        .into_iter()
        .flat_map(|soc| [&[][..], &[42], &large].map(|content| (soc, content)))
    {
        fs::write(folder.path().join("in"), content).unwrap();
        let ran = aicpu_in(
            folder.path(),
            &format!("run send --soc {soc} --input in --output copy --buffer 4K --check --json"),
            &[],
            b"",
        );
        assert_eq!(
            ran.expect(0, "").json()["sqes"],
            if content.is_empty() { 0 } else { 4 + 6 * content.len().div_ceil(4096) }
        );
        assert!(fs::read(folder.path().join("copy")).unwrap() == content);
    }
}

#[test]
fn every_operation_verifies_in_both_modes() {
    for operation in [
        "allreduce",
        "reduce",
        "reducescatter",
        "allgather",
        "broadcast",
        "scatter",
        "AllToAll",
        "barrier",
        "send",
    ] {
        for flags in [
            "--ranks 3 --root 2 --dtype bfp16 --size 10k",
            "--ranks 9 --mode offload --op prod --dtype fp64 --size 1KiB --soc a5 --seed 4",
        ] {
            let result =
                aicpu(&format!("run {operation} {flags} --check --json")).expect(0, "").json();
            assert!(
                result["verified"] == true
                    && result["sqes"].as_u64() > Some(0)
                    && result["model_time_us"].as_f64() > Some(0.0),
                "{result}"
            );
        }
    }
    for flags in [
        "--ranks 4 --repeats 3",
        "--ranks 6 --repeats 2 --step-size 3 --buffer 1K --link pcie",
        "--ranks 1",
    ] {
        assert!(
            aicpu(&format!("run mc2 {flags} --check")).expect(0, "").stdout.contains(", verified")
        );
    }
}

#[test]
fn each_rank_has_its_own_files() {
    let folder = tempfile::tempdir().unwrap();
    for (rank, values) in [[1_i16, -2], [30, 40]].iter().enumerate() {
        fs::write(folder.path().join(format!("in{rank}")), values.map(i16::to_le_bytes).concat())
            .unwrap();
    }
    let run = |arguments: &str| {
        aicpu_in(
            folder.path(),
            &format!("run {arguments} --ranks 2 --dtype int16 --input in{{rank}}"),
            &[],
            b"",
        )
    };
    let read = |name: &str| fs::read(folder.path().join(name)).ok();
    run("reducescatter --output rs{rank}").expect(0, "");
    run("reduce --op max --root 1 --output max{rank}").expect(0, "");
    assert_eq!(
        [read("rs0"), read("rs1"), read("max0"), read("max1")],
        [Some(vec![31, 0]), Some(vec![38, 0]), None, Some(vec![30, 0, 40, 0])]
    );

    run("allreduce --output same").expect(2, "needs {rank}");
    fs::write(folder.path().join("in1"), [0; 6]).unwrap();
    run("allreduce").expect(2, "in1 has 6 bytes, but in0 has 4");
    run("scatter --root 1").expect(2, "needs a multiple of 4");
}

#[test]
fn an_output_changes_only_on_success_and_keeps_its_link_and_mode() {
    let folder = tempfile::tempdir().unwrap();
    let (old, link) = (folder.path().join("old"), folder.path().join("link"));
    fs::write(&old, "precious").unwrap();
    fs::set_permissions(&old, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("old", &link).unwrap();
    let run = |flags: &str, input: &[u8]| {
        aicpu_in(folder.path(), &format!("run send {flags}"), &[], input)
    };

    run("--output link --inject crash:1", b"").expect(1, "rank 1 failed");
    run("--output missing/copy", b"").expect(2, "no folder");
    run("--output link --trace old", b"").expect(2, "the same file");
    run("--input link --trace old", b"").expect(2, "the same file");
    aicpu_in_shell(folder.path(), "run send --trace /dev/stdout >> old")
        .expect(2, "standard output");
    run("--output .", b"").expect(2, "it is a folder");
    assert_eq!(
        (fs::read_to_string(&old).unwrap().as_str(), fs::read_dir(&folder).unwrap().count()),
        ("precious", 2)
    );

    run("--input /dev/stdin --output link", b"piped").expect(0, "");
    assert_eq!(
        (
            fs::read_to_string(&old).unwrap().as_str(),
            link.is_symlink(),
            old.metadata().unwrap().permissions().mode() & 0o777
        ),
        ("piped", true, 0o640)
    );
}

#[test]
fn each_injected_fault_gets_its_cause() {
    let cases = [
        ("send --inject absent:1", "absent", json!([1]), "timeout after 1836 s waiting for notify"),
        (
            "send --inject absent:0 --mode offload --link pcie",
            "absent",
            json!([0]),
            "the call of rank 0",
        ),
        (
            "allreduce --inject absent:1 --inject absent:3 --timeout never",
            "absent",
            json!([1, 3]),
            "ranks 1, 3",
        ),
        (
            "allgather --inject late:2:7200 --check",
            "absent",
            json!([2]),
            "at aicpu-kernel/src/ops/",
        ),
        ("alltoall --inject crash:3", "crash", json!([3]), "rank 3 failed"),
        ("mc2 --inject crash:0", "crash", json!([0]), "rank 0 failed"),
        ("allreduce --inject link:1-2", "link", json!([1, 2]), "is down"),
        ("mc2 --inject no-commit:2 --timeout 0.5", "no-commit", json!([2]), "which holds 0"),
        ("mc2 --ranks 1 --inject no-commit:0", "no-commit", json!([0]), "turn 1"),
        ("allreduce --inject mismatch:0:dtype", "mismatch", json!([0]), "i32 on rank 0"),
        ("alltoall --inject mismatch:1:count", "mismatch", json!([1]), "count"),
        ("reducescatter --inject mismatch:2:op", "mismatch", json!([2]), "max on rank 2"),
        ("broadcast --inject mismatch:1:root", "mismatch", json!([1]), "root"),
        ("scatter --inject mismatch:0:root --mode offload", "mismatch", json!([0]), "root"),
    ];
    for (arguments, kind, ranks, words) in cases {
        let cause =
            &aicpu(&format!("run {arguments} --size 64K --json")).expect(1, words).json()["cause"];
        assert_eq!((&cause["kind"], &cause["ranks"]), (&kind.into(), &ranks), "{arguments}");
    }
    let late =
        aicpu("run allreduce --inject late:1:7200 --timeout never --json").expect(0, "").json();
    assert_eq!((late["model_time_us"].as_f64().unwrap() / 1e6).round(), 7200.0);
}

#[test]
fn refusals_exit_with_2_and_name_the_cause() {
    let cases = [
        ("gather", "possible values"),
        ("send --ranks 1", "at least 2 ranks"),
        ("send --size 12Q", "a size looks like"),
        ("allgather --ranks 256 --size 1G", "over the limit"),
        ("send --input /no/such/file", "/no/such/file"),
        ("send --buffer 2 --dtype f32", "has 2 bytes"),
        ("send --buffer 100G", "--buffer"),
        ("send --timeout 0", "ambiguous"),
        ("mc2 --step-size 3", "does not divide"),
        ("reduce --root 4", "root is rank 4"),
        ("alltoall --algorithm ring", "only one-shot"),
        ("send --inject mismatch:1:op", "no such field"),
        ("send --inject absent:2", "takes no part"),
        ("send --backend cann --check", "--check is for the virtual NPU"),
    ];
    for (arguments, words) in cases {
        let refusal = aicpu(&format!("run {arguments} --json")).expect(2, words).json();
        assert!(refusal["error"].as_str().unwrap().contains(words));
    }
}

#[test]
fn the_command_takes_as_many_ranks_as_a_collective_can_have() {
    let most = aicpu_shared::operator::MAX_RANKS;
    for (command, flag) in [("run", "--ranks"), ("bench", "-p")] {
        aicpu(&format!("{command} reduce {flag} {}", most + 1)).expect(2, &format!("1..={most}"));
        // The root is checked after the number of ranks, and before anything starts.
        aicpu(&format!("{command} reduce {flag} {most} --root {most}")).expect(2, "the root is");
    }
    assert!(aicpu("run --help").stdout.contains(&format!("at most {most} ")));
}

#[test]
fn hccl_variables_are_honoured_and_a_bad_one_is_named() {
    let run = |arguments: &str, variable| {
        aicpu_in(&std::env::temp_dir(), &format!("run {arguments} --json"), &[variable], b"")
    };
    assert_eq!(run("send --size 5M", ("HCCL_BUFFSIZE", "1")).json()["sqes"], 4 + 6 * 3);
    assert_eq!(
        run("send --inject absent:1", ("HCCL_EXEC_TIMEOUT", "68")).json()["waits"][0]["timed_out_after"],
        68
    );
    run("send --inject late:1:5000", ("HCCL_EXEC_TIMEOUT", "0")).expect(0, "");
    let ring = |level| {
        run("allreduce --algorithm ring --size 1K", ("HCCL_DETERMINISTIC", level)).json()["sqes"]
            .clone()
    };
    assert!(ring("TRUE") == ring("false") && ring("strict") != ring("true"));
    for variable in
        [("HCCL_BUFFSIZE", "0"), ("HCCL_EXEC_TIMEOUT", "2147483648"), ("HCCL_DETERMINISTIC", "yes")]
    {
        run("send", variable).expect(2, &format!("{} is {:?}", variable.0, variable.1));
    }
}

#[test]
fn the_cann_backend_says_where_it_looked_and_runs_on_the_c_libraries() {
    let root = tempfile::tempdir().unwrap();
    let variables = [
        ("ASCEND_HOME_PATH", root.path().to_str().unwrap()),
        ("AICPU_LOAD_MODE", "1"),
        ("AICPU_SIM", r#"{"soc": "a5", "devices": 4, "check": true}"#),
    ];
    let run =
        || aicpu_in(root.path(), "run mc2 --backend cann --repeats 2 --json", &variables, b"");
    run().expect(2, root.path().join("lib64/libacl_rt.so").to_str().unwrap());

    aicpu_capi::link_as_cann(
        &std::env::current_exe().unwrap().with_file_name("libaicpu_capi.so"),
        root.path(),
    )
    .unwrap();
    let ran = run().expect(0, "");
    assert!(!ran.stderr.contains(crate::c_programs::FINDING), "{}", ran.stderr);
    let result = ran.json();
    assert_eq!((&result["verified"], &result["sqes"]), (&true.into(), &Value::Null));
}

#[test]
fn a_failed_run_still_writes_its_trace_and_a_seed_fixes_the_time() {
    let folder = tempfile::tempdir().unwrap();
    aicpu_in(folder.path(), "run send --inject absent:1 --trace trace.json -v", &[], b"")
        .expect(1, "rank 0 info: rank 0 of 2 is ready");
    let trace: Value =
        serde_json::from_slice(&fs::read(folder.path().join("trace.json")).unwrap()).unwrap();
    assert!(
        trace["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .any(|event| event["args"]["failed"] == true && event["dur"] == 1_836_000_001.0)
    );

    let time = |seed| {
        aicpu(&format!("run allreduce --size 64K --seed {seed} --json")).json()["model_time_us"]
            .clone()
    };
    assert!(time(1) == time(1) && time(1) != time(2));
}

/// The stored file comes from the first release. Never regenerate it.
#[test]
fn a_saved_report_of_format_1_still_parses() {
    let text = include_str!("../data/report-1.json");
    let saved: Value = serde_json::from_str(text).unwrap();
    let opened = json!(serde_json::from_str::<aicpu::Diagnosis>(text).unwrap());
    assert_eq!(saved["waits"].as_array().unwrap().len(), 2);
    for part in ["/cause", "/waits/0", "/waits/1"] {
        for (field, value) in saved.pointer(part).unwrap().as_object().unwrap() {
            assert_eq!(opened.pointer(part).unwrap().get(field), Some(value), "{part}/{field}");
        }
    }
}

/// Runs `aicpu` through a shell, so that `arguments` may have redirections.
fn aicpu_in_shell(folder: &Path, arguments: &str) -> RunResult {
    let runner = runner();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{runner} \"$0\" {arguments}"), env!("CARGO_BIN_EXE_aicpu")]);
    shell.current_dir(folder).output().unwrap().into()
}

#[test]
fn an_unwritable_standard_error_changes_no_result() {
    let folder = tempfile::tempdir().unwrap();
    let run = |flags| aicpu_in_shell(folder.path(), &format!("run send {flags} 2>/dev/full"));
    assert_eq!(run("--inject absent:1 --json").expect(1, "").json()["cause"]["kind"], "absent");
    run("--size 1K -v --output copy").expect(0, "");
    assert_eq!(fs::read(folder.path().join("copy")).unwrap().len(), 1024);
}

#[test]
fn the_longest_timeout_passes_on_the_virtual_clock() {
    for (flags, kind, message) in [
        ("send --inject absent:1", "absent", "rank 1 did not call the matching operation"),
        ("allreduce --inject absent:1", "absent", "rank 1 did not call the matching operation"),
        ("mc2 --ranks 2 --inject no-commit:1", "no-commit", "the compute side of rank 1 did"),
    ] {
        let report = aicpu(&format!("run {flags} --timeout 2147483647 --json")).expect(1, message);
        assert_eq!(report.json()["cause"]["kind"], kind);
    }
    // This kernel waits for room in its queue, so the timeout must end before the kernel's own limit.
    aicpu("run send --size 8M --buffer 1K --timeout 2147483646 --inject absent:1")
        .expect(1, "rank 1 did not call");
    aicpu("run send --timeout 2147483647 --inject late:1:2000000000").expect(0, "");
}

#[test]
fn a_late_rank_is_told_what_sets_the_limit() {
    aicpu("run send --timeout 5 --inject late:1:5.01").expect(1, "too late; HCCL_EXEC_TIMEOUT");
}

#[test]
fn every_operation_is_verified_on_the_hosted_transport() {
    let operations =
        "send mc2 allreduce reduce reducescatter allgather broadcast scatter alltoall barrier";
    for machine in ["--soc a3", "--soc a5", "--soc a5 --topology 2x2", "--soc a2 --topology 2x2"] {
        for operation in operations.split(' ') {
            let flags = "--transport hosted --check --buffer 256K";
            aicpu(&format!("run {operation} {flags} {machine}")).expect(0, "");
        }
    }
    let refused = aicpu("run send --transport hosted --mode offload");
    assert!(refused.stderr.contains("hosted transport does not support offload"));
}
