//! `aicpu doctor`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aicpu::sqe::kind::{CONDITION, RECORD, SDMA, UB, WAIT, WRITE_VALUE};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::{RunResult, aicpu, aicpu_in};

fn named<'a>(report: &'a Value, list: &str, name: &str) -> &'a Value {
    report[list].as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()
}

fn probes<'a>(report: &'a Value, status: &str) -> Vec<&'a str> {
    let probes = report["probes"].as_array().unwrap().iter();
    let chosen = probes.filter(|probe| probe["status"] == status);
    chosen.map(|probe| probe["name"].as_str().unwrap()).collect()
}

/// Leaves out the probes of the hosted transport, which are skipped where there is no `libhcomm`,
/// and those that need UB.
fn native(mut probes: Vec<&str>) -> Vec<&str> {
    probes.retain(|name| !name.starts_with("hosted-") && !name.starts_with("ub-"));
    probes
}

fn about_ub(mut probes: Vec<&str>) -> Vec<&str> {
    probes.retain(|name| name.starts_with("ub-"));
    probes
}

#[track_caller]
fn assert_contains(text: &Value, part: &str) {
    assert!(text.to_string().contains(part), "{text} lacks {part:?}");
}

#[track_caller]
fn assert_proves_nothing(report: &Value) {
    assert_eq!((&report["format"], &report["hardware"]), (&json!(1), &json!(false)));
    let questions = report["questions"].as_array().unwrap();
    assert_eq!(questions.len(), 21);
    for (number, question) in (1..).zip(questions) {
        assert_eq!((&question["number"], &question["status"]), (&json!(number), &json!("open")));
        assert_ne!(question["open"], json!([]));
    }
}

fn with_cann_at(root: &Path, flags: &str, spec: &Value) -> RunResult {
    let variables =
        [("ASCEND_HOME_PATH", root.to_str().unwrap()), ("AICPU_SIM", &spec.to_string())];
    aicpu_in(root, &format!("doctor --json {flags}"), &variables, b"")
}

fn installed() -> Sandbox {
    let sandbox = Sandbox::new("");
    sandbox.pack("demo", aicpu::standard_kernel().bytes(), "");
    sandbox.aicpu("install demo").expect(0, "");
    sandbox
}

fn through_c_libraries(sandbox: &Sandbox, spec: Value) -> Value {
    let report = with_cann_at(&sandbox.path("cann"), "--backend cann", &spec).expect(0, "").json();
    assert_proves_nothing(&report);
    assert_contains(&report["notice"], "proves nothing about hardware");
    report
}

#[test]
fn missing_cann_is_a_failure_only_with_backend_cann() {
    let root = tempfile::tempdir().unwrap();
    let report = with_cann_at(root.path(), "", &json!({})).expect(0, "").json();
    assert_eq!(named(&report, "machine", "virtual-npu")["present"], true);
    let cann = named(&report, "machine", "cann");
    assert_eq!(cann["present"], false);
    assert_contains(&cann["detail"], root.path().to_str().unwrap());
    assert_eq!(report["probes"], json!([]));

    let report =
        with_cann_at(root.path(), "--backend cann", &json!({})).expect(1, "runtime").json();
    assert_eq!((probes(&report, "failed"), probes(&report, "passed")), (vec!["runtime"], vec![]));
    assert_proves_nothing(&report);
}

#[test]
fn a_machine_that_cannot_run_the_virtual_npu_fails() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [("TMPDIR", &*format!("{}/absent", folder.path().display()))];
    let ran = aicpu_in(folder.path(), "doctor", &variables, b"").expect(1, "does not run here");
    assert!(ran.stdout.contains("missing  virtual-npu"), "{}", ran.stdout);
}

#[test]
fn tool_versions_are_checked_and_an_old_rust_counts_as_missing() {
    let folder = tempfile::tempdir().unwrap();
    let (here, rustc) = (folder.path().display(), folder.path().join("rustc"));
    let path = format!("{here}:{}", std::env::var("PATH").unwrap());
    for (version, libraries, present) in
        [("1.9.0", "absent", false), ("1.100.0-nightly", ".", true)]
    {
        let script = format!(
            "#!/bin/sh\n[ $1 = --version ] && echo 'rustc {version} (0)' || echo '{here}/{libraries}'\n"
        );
        std::fs::write(&rustc, script).unwrap();
        std::fs::set_permissions(&rustc, PermissionsExt::from_mode(0o755)).unwrap();
        let variables = [("PATH", &*path), ("CC", if present { "true" } else { "no-such-cc" })];
        let report = aicpu_in(folder.path(), "doctor --json", &variables, b"").expect(0, "").json();
        for name in ["rust", "aarch64-target", "c-compiler"] {
            assert_eq!(named(&report, "machine", name)["present"], present, "{name}: {report}");
        }
        assert_contains(
            &named(&report, "machine", "aarch64-target")["install"],
            "rustup target add",
        );
    }
}

#[test]
fn the_virtual_npu_passes_every_probe_and_proves_nothing() {
    let ran = aicpu("doctor --backend sim --soc a2").expect(0, "probing mc2");
    for part in [
        "proves nothing about hardware",
        "passed   mc2",
        "passed   hosted-messages",
        "skipped  ub-ports: devices 0 and 1 are not joined by UB",
        "family: A2",
        "open     14.",
    ] {
        assert!(ran.stdout.contains(part), "{part}: {}", ran.stdout);
    }
    assert!(!["failed ", "settled"].iter().any(|word| ran.stdout.contains(&format!("\n  {word}"))));
}

#[test]
fn the_probes_run_a_packaged_kernel_through_the_c_libraries() {
    let sandbox = Sandbox::new("");
    let report = sandbox.aicpu("doctor --backend cann --json").expect(1, "load").json();
    assert_contains(&named(&report, "probes", "load")["reason"], "aicpu install");
    assert_eq!(probes(&report, "passed"), ["runtime", "file-mode", "memory-mode"]);

    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    sandbox.aicpu(&format!("package --target {target} --out package")).expect(0, "");
    sandbox.aicpu("install package").expect(0, "");
    let package: Value =
        serde_json::from_slice(&sandbox.read("package/aicpu-package.json")).unwrap();
    for (soc, link) in [("a3", "Hccs"), ("a5", "Pcie")] {
        let report = through_c_libraries(&sandbox, json!({"soc": soc}));
        assert_eq!(native(probes(&report, "passed")).len(), 14, "{report}");
        assert_eq!(named(&report, "machine", "cann")["present"], false);
        let observed = |probe, key: &str| &named(&report, "probes", probe)["observed"][key];
        assert_eq!(observed("load", "kernel"), &package["library"]);
        assert_eq!(observed("peer-copy", "link"), link);
        assert_eq!(observed("timeout", "error_type"), "0x4 (TIMEOUT)");
        assert_eq!(observed("timeout", "next_entry_ran"), false);
        assert_eq!(observed("arithmetic", "i16_overflow"), "wraps");
        assert_eq!(observed("arithmetic", "bf16_rounding"), "to nearest, ties to even");
        assert_contains(observed("arithmetic", "f16_nan"), "max(1, NaN) = NaN");
        assert_contains(observed("arithmetic", "f32_zeros"), "min(0, -0) = -0");
    }
}

#[test]
fn without_a_mapped_peer_only_the_peer_probes_are_skipped() {
    let over_ub = ["ub-ports", "ub-copy", "ub-list", "ub-notify", "ub-wrap", "ub-collective"];
    for (spec, why, passed) in [
        (json!({"devices": 1}), "two devices", &[][..]),
        (json!({"soc": "a5", "link": "hccs"}), "the ub- probes", &over_ub),
    ] {
        let report = through_c_libraries(&installed(), spec);
        assert_eq!(
            native(probes(&report, "skipped")),
            ["peer-copy", "remote-notify", "collective"]
        );
        assert_contains(&named(&report, "probes", "peer-copy")["reason"], why);
        assert_eq!(about_ub(probes(&report, "passed")), passed);
        let ports = &named(&report, "probes", "ub-ports")["observed"]["ports"];
        assert_eq!(*ports == json!([8, 8]), !passed.is_empty());
    }
}

#[test]
fn the_user_can_forbid_the_probes_that_start_hccp() {
    let variables = [("AICPU_NATIVE_UB", "0"), ("AICPU_SIM", r#"{"soc": "a5", "link": "ub"}"#)];
    let report = installed().aicpu_with("doctor --backend cann --json", &variables);
    let report = report.expect(0, "").json();
    assert_eq!(about_ub(probes(&report, "skipped")).len(), 7);
    assert_contains(&named(&report, "probes", "ub-ports")["reason"], "AICPU_NATIVE_UB is 0");
}

/// Runs one probe on a virtual A5, as the command does in a child process, and returns its journal.
/// That saves running the probes that it needs.
fn journal_of(probe: &str, flags: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let arguments = format!("doctor --backend sim --soc a5 --child {probe} --journal out {flags}");
    aicpu_in(folder.path(), &arguments, &[], b"").expect(0, "");
    std::fs::read_to_string(folder.path().join("out")).unwrap()
}

#[test]
fn every_ub_probe_can_fail() {
    assert!(journal_of("ub-beside-hccl", "").contains("passed"));
    let lose = |kind: u8| format!("drop:{kind}");
    for (probe, fault, why) in [
        ("ub-ports", "refuse:RaInit".into(), "RaInit"),
        ("ub-copy", lose(UB), "bytes are wrong"),
        ("ub-list", lose(UB), "bytes are wrong"),
        ("ub-notify", lose(WAIT), "bytes are wrong"),
        ("ub-wrap", lose(WAIT), "bytes are wrong"),
        ("ub-collective", lose(SDMA), "bytes are wrong"),
        ("ub-beside-hccl", "refuse:RaCtxQpCreate".into(), "on our communicator"),
    ] {
        let journal = journal_of(probe, &format!("--inject {probe}:{fault}"));
        assert!(journal.contains("failed") && journal.contains(why), "{probe}: {journal}");
    }
}

#[test]
fn every_probe_can_fail_and_its_dependants_are_then_skipped() {
    let lose = |kind: u8| format!("drop:{kind}");
    for (probe, fault, why, skipped) in [
        ("load", "refuse:aclrtBinaryLoadFromFile".into(), "aclrtBinaryLoadFromFile", 10),
        ("launch", "refuse:aclrtStreamGetId".into(), "aclrtStreamGetId", 9),
        ("sqe", lose(SDMA), "bytes are wrong", 8),
        ("sqe", lose(RECORD), "never released", 8),
        ("notify", lose(WAIT), "bytes are wrong", 4),
        ("coherence", lose(SDMA), "AICPU to copy engine", 0),
        ("arithmetic", lose(SDMA), "is not -2", 0),
        ("timeout", lose(WAIT), "gave no error", 0),
        ("peer-copy", "link".into(), "is down", 2),
        ("peer-copy", lose(SDMA), "bytes are wrong", 2),
        ("remote-notify", lose(WAIT), "bytes are wrong", 1),
        ("remote-notify", lose(WRITE_VALUE), "waits for notify", 1),
        ("mc2", lose(CONDITION), "never counted", 0),
        ("mc2", lose(SDMA), "bytes are wrong", 0),
        ("collective", lose(SDMA), "bytes are wrong", 0),
        ("hosted-threads", lose(SDMA), "bytes are wrong", 0),
        ("hosted-messages", lose(SDMA), "bytes are wrong", 0),
        ("hosted-collective", "link".into(), "rank", 0),
    ] {
        let arguments = format!("doctor --backend sim --json --inject {probe}:{fault}");
        let report = aicpu(&arguments).expect(1, probe).json();
        assert_eq!(probes(&report, "failed"), [probe]);
        assert_contains(&named(&report, "probes", probe)["reason"], why);
        let mut above = native(probes(&report, "skipped"));
        above.retain(|name| !name.ends_with("-mode"));
        assert_eq!(above.len(), skipped, "{probe}");
        for name in above {
            assert_contains(&named(&report, "probes", name)["reason"], "it needs");
        }
        assert_proves_nothing(&report);
    }
}

#[test]
fn a_probe_that_hangs_or_crashes_leaves_a_report_with_what_it_saw() {
    let faults = "--inject peer-copy:hang --inject timeout:crash";
    let report = aicpu(&format!("doctor --backend sim --json --limit 10 {faults}"));
    let report = report.expect(1, "timeout, peer-copy").json();
    let hung = named(&report, "probes", "peer-copy");
    assert_contains(&hung["reason"], "was killed");
    assert_eq!(hung["observed"]["link"], "Hccs");
    assert_contains(&named(&report, "probes", "timeout")["reason"], "SIGABRT");
    assert_contains(&report["questions"][7]["open"], "timeout failed");
    assert_eq!(named(&report, "probes", "mc2")["status"], "passed");
}

#[test]
fn invalid_flags_are_refused() {
    aicpu("doctor --backend cann --soc a5").expect(2, "--soc is for the virtual NPU");
    aicpu("doctor --backend cann --inject sqe:link").expect(2, "--inject is for the virtual NPU");
    aicpu("doctor --soc a5").expect(2, "--backend");
    aicpu("doctor --limit 0").expect(2, "--limit");
}

#[test]
fn an_unproven_load_mode_that_fails_is_reported_but_is_no_failure() {
    let (sandbox, mut library) = (installed(), aicpu::standard_kernel().bytes().to_vec());
    let import = library.windows(12).position(|name| name == b"halSqCqQuery").unwrap();
    library[import] = b'x';
    sandbox.pack("unloadable", &library, "");
    let run = |folder| {
        let variables = [("AICPU_PACKAGE_DIR", folder), ("AICPU_LOAD_MODE", "2")];
        sandbox.aicpu_with("doctor --backend cann --json", &variables).expect(0, "").json()
    };
    let report = run("unloadable");
    assert_eq!(probes(&report, "failed"), ["file-mode", "memory-mode"]);
    assert_contains(&report["questions"][2]["open"], "memory-mode failed");
    assert_eq!(native(probes(&run("absent"), "skipped")), ["file-mode", "memory-mode"]);
}
