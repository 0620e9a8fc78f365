//! `--topology`, `--symbolic` and `--summary`.

use std::fs;

use crate::{aicpu, aicpu_in};

#[test]
fn every_operation_is_verified_and_proved_in_the_same_modelled_time() {
    let operations =
        "send mc2 allreduce reduce reducescatter allgather broadcast scatter alltoall barrier";
    for (operation, soc) in operations.split(' ').zip(["a2", "a3", "a5"].iter().cycle()) {
        let [real, symbolic] = ["", "--symbolic"].map(|flag| {
            let flags = format!("--topology 3+2 --soc {soc} --size 20K --buffer 8K --check --json");
            aicpu(&format!("run {operation} {flags} {flag}")).expect(0, "").json()
        });
        assert_eq!((&real["ranks"], &real["verified"]), (&5.into(), &true.into()));
        assert_eq!(real, symbolic);
        assert_eq!(real["wqes"].as_u64().unwrap() > 0, *soc == "a5");
        assert_eq!(
            real["note"].as_str().is_some_and(|note| note.contains("simulation only")),
            *soc == "a2"
        );
    }
}

#[test]
fn a_symbolic_run_takes_sizes_that_no_host_could_hold() {
    aicpu("run allreduce --topology 2x8 --size 8G").expect(2, "without --symbolic");
    aicpu("run allreduce --topology 2x8 --size 9G --symbolic").expect(2, "16 GiB");
    let ran =
        aicpu("run allreduce --topology 2x8 --soc a2 --size 8G --symbolic --summary").expect(0, "");
    for piece in [
        "proved",
        "modelled time",
        "critical path",
        "between servers over roce (simulation only)",
        "layer 1, 32 links",
    ] {
        assert!(ran.stdout.contains(piece), "{}", ran.stdout);
    }
    let rows = aicpu("bench allgather --topology 2x2 -b 1G -e 4G -f 4 -n 2 -w 1 --symbolic --json")
        .expect(0, "")
        .json();
    let growth =
        rows["rows"][1]["time_us"].as_f64().unwrap() / rows["rows"][0]["time_us"].as_f64().unwrap();
    assert!((3.9..4.1).contains(&growth) && rows["modelled"] == true, "{rows}");
}

#[test]
fn more_ranks_than_a_server_holds_make_a_cluster() {
    let note = |ranks| {
        aicpu(&format!("run barrier --soc a2 --ranks {ranks} --json")).json()["note"].is_string()
    };
    assert_eq!([8, 9].map(note), [false, true]);
    assert!(aicpu("bench reduce -e 1K -n 1 --soc a2 -p 9 --json").json()["note"].is_string());
}

#[test]
fn nothing_is_written_over_the_topology_file() {
    let (folder, text) = (tempfile::tempdir().unwrap(), r#"{"version": 1, "servers": [2]}"#);
    fs::write(folder.path().join("t.json"), text).unwrap();
    for arguments in [
        "run send --topology t.json --trace ./t.json",
        "run send --topology ./t.json --output t.json",
        "launch --topology t.json --trace t.json -- true",
    ] {
        aicpu_in(folder.path(), arguments, &[], b"").expect(2, "--topology name the same file");
    }
    assert_eq!(fs::read_to_string(folder.path().join("t.json")).unwrap(), text);
}

#[test]
fn a_file_sets_the_shape_and_the_figures() {
    let folder = tempfile::tempdir().unwrap();
    let run = |text: &[u8]| {
        fs::write(folder.path().join("t.json"), text).unwrap();
        let arguments =
            "run send --topology t.json --size 100000000 --mode offload --symbolic --json";
        aicpu_in(folder.path(), arguments, &[], b"")
    };
    let text = "{\"version\": 1,\r\n \"servers\": [1, 4],\r\n \"figures\": {\"network_gbps\": 10}}";
    let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [text.as_bytes(), format!("\u{feff}{text}").as_bytes(), &utf16] {
        let micros = run(saved).expect(0, "").json()["model_time_us"].as_f64().unwrap();
        assert!((10_000.0..10_030.0).contains(&micros), "{micros}");
    }
    for (from, to, reason) in [
        ("\"version\": 1", "\"version\": 2", "the version is 2"),
        ("network_gbps", "network", "unknown field `network`"),
        (": 10}", ": 0}", "network_gbps is 0"),
        ("[1, 4]", "[1, 0]", "each server at least one"),
        ("[1, 4]", "[1, 4", "line 3"),
    ] {
        run(text.replace(from, to).as_bytes()).expect(2, reason);
    }
    for (topology, reason) in [
        ("2x", "not a topology"),
        ("4000000000x8", "1 to 1024 devices"),
        ("2x2 --ranks 5", "the topology has 4"),
        ("missing.json", "nor a file"),
        ("/dev/zero", "1 MiB"),
        ("2x2 --backend cann", "--topology is for the virtual NPU"),
    ] {
        aicpu(&format!("run barrier --topology {topology}")).expect(2, reason);
    }
}
