//! The algorithm and the links' bound that `run` and `bench` report.

use serde_json::{Value, json};

use crate::{aicpu, aicpu_in};

const COLLECTIVES: [&str; 7] =
    ["allgather", "reducescatter", "scatter", "allreduce", "broadcast", "reduce", "alltoall"];
/// The whole vector. At 1 GB/s it takes 24,000 us.
const BYTES: u64 = 24_000_000;

/// Runs a collective on `servers`, whose mesh has 1 GB/s.
fn run(collective: &str, servers: &[u64], network_gbps: f64, flags: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let figures = json!({"mesh_gbps": 1, "network_gbps": network_gbps});
    let topology = json!({"version": 1, "servers": servers, "figures": figures});
    std::fs::write(folder.path().join("t.json"), topology.to_string()).unwrap();
    let size = if collective == "allgather" { BYTES / servers.iter().sum::<u64>() } else { BYTES };
    let arguments = format!("run {collective} --topology t.json --size {size} --symbolic --json");
    aicpu_in(folder.path(), &format!("{arguments} {flags}"), &[], b"").expect(0, "").json()
}

#[track_caller]
fn assert_bound(result: &Value, wanted_us: f64) {
    let [bound, time] = ["bound_us", "model_time_us"].map(|key| result[key].as_f64().unwrap());
    assert!((bound - wanted_us).abs() < 1e-6 && bound <= time, "wanted {wanted_us}: {result}");
}

/// The oracle is the table in `docs/command-line.md`.
#[test]
fn on_even_servers_the_bound_is_the_documented_formula() {
    // The devices' links are the limit in the first two, and the servers' in the last.
    for (servers, net) in [(&[4][..], 5.0), (&[2, 2, 2], 5.0), (&[3, 3], 0.1)] {
        let (m, n) = (servers[0] as f64, servers.iter().sum::<u64>() as f64);
        let intake = m - 1.0 + if n > m { net } else { 0.0 };
        let spread = f64::max((n - 1.0) / n / intake, (n - m) / n / (m * net));
        let whole = f64::max(1.0 / intake, if n > m { 1.0 / (m * net) } else { 0.0 });
        let swap = f64::max((n - 1.0) / n / intake, (n - m) / n / net);
        let vectors = [spread, spread, spread, 2.0 * spread, whole, whole, swap];
        for (collective, vectors) in COLLECTIVES.into_iter().zip(vectors) {
            assert_bound(&run(collective, servers, net, ""), vectors * 24_000.0);
        }
    }
}

#[test]
fn on_uneven_servers_the_bound_is_that_of_the_tightest_place() {
    // The second server has two ports of 0.1 GB/s, through which the whole vector takes 120,000 us.
    let vectors = [4.0 / 6.0, 4.0 / 6.0, 2.0 / 6.0, 1.0, 1.0, 1.0, 2.0 * 4.0 / 6.0];
    for (collective, vectors) in COLLECTIVES.into_iter().zip(vectors) {
        assert_bound(&run(collective, &[4, 2], 0.1, ""), vectors * 120_000.0);
    }
    assert_bound(&run("scatter", &[4, 2], 0.1, "--root 5"), 4.0 / 6.0 * 120_000.0);
    // With faster ports, the limit is a device of that server: one mesh link, and its port.
    assert_bound(&run("broadcast", &[4, 2], 3.0, ""), 24_000.0 / 4.0);
}

#[test]
fn the_bound_counts_only_the_links_that_the_ranks_have() {
    assert_bound(&run("broadcast", &[4], 5.0, "--link pcie"), 24_000.0);
    assert_bound(&run("broadcast", &[4, 4], 5.0, "--ranks 3"), 24_000.0 / 2.0);
    assert_bound(&run("broadcast", &[2, 2], 5.0, "--transport hosted"), 24_000.0 / 6.0);
    for nothing_to_bound in ["send", "mc2", "barrier", "broadcast --ranks 1"] {
        let result = aicpu(&format!("run {nothing_to_bound} --size 1K --summary --json")).json();
        assert_eq!(result.get("bound_us"), Some(&Value::Null), "{result}");
        assert_eq!(result["summary"].get("bound_ratio"), Some(&Value::Null), "{result}");
    }
}

#[test]
fn the_reported_algorithm_is_the_one_that_ran() {
    let run = |flags: &str| aicpu(&format!("run {flags} --size 64K --json")).expect(0, "").json();
    for collective in COLLECTIVES.into_iter().chain(["barrier"]) {
        let chosen = run(collective);
        let name = chosen["algorithm"].as_str().unwrap();
        assert_eq!(run(&format!("{collective} --algorithm {name}")), chosen);
    }
    for (flags, name) in [
        ("allreduce --algorithm ring", json!("ring")),
        ("allreduce --algorithm ring --transport hosted", json!("ring")),
        ("send --algorithm pipelined", json!("pipelined")),
        ("send", Value::Null),
        ("mc2", Value::Null),
    ] {
        assert_eq!(run(flags).get("algorithm"), Some(&name), "{flags}");
    }
}

#[test]
fn the_summary_shows_the_ratio() {
    let command = "run allreduce --algorithm ring --summary";
    let result = aicpu(&format!("{command} --json")).json();
    let [bound, time] = ["bound_us", "model_time_us"].map(|key| result[key].as_f64().unwrap());
    assert!((result["summary"]["bound_ratio"].as_f64().unwrap() - time / bound).abs() < 1e-9);
    let text = aicpu(command).stdout;
    let ratio = format!("{:.2} times the links' bound of {bound:.1} us", time / bound);
    assert!(text.contains(&ratio) && text.contains("algorithm: ring"), "{text}");
}

#[test]
fn bench_shows_the_algorithm_and_the_ratio_of_each_size() {
    let command = "bench allgather -b 0 -e 54900 -i 54900 -p 4 -d u8 -n 2 -w 1 --algorithm ring";
    let rows = &aicpu(&format!("{command} --json")).expect(0, "").json()["rows"];
    assert_eq!((&rows[0]["bound_us"], &rows[0]["bound_ratio"]), (&json!(0.0), &Value::Null));
    // Three quarters of the result arrive over three links of 18.3 GB/s.
    let [bound, ratio, time] =
        ["bound_us", "bound_ratio", "time_us"].map(|key| rows[1][key].as_f64().unwrap());
    assert!((bound - 0.75).abs() < 1e-9 && (ratio - time / 0.75).abs() < 1e-9, "{rows}");
    assert_eq!(rows[1]["algorithm"], "ring");
    let text = aicpu(command).stdout;
    let last = Vec::from_iter(text.lines().last().unwrap().split_whitespace());
    assert_eq!(last, ["#", "54900", "ring", "0.75", &format!("{ratio:.2}")]);
    // The barrier before the timed calls has an algorithm, but it is not what was timed.
    let send = aicpu("bench send -e 1K -n 1 --json").json();
    assert_eq!(send["rows"][0].get("algorithm"), Some(&Value::Null));
}
