//! The collectives' modelled times, against the links' bound and against fixed targets.

use serde_json::Value;

use crate::aicpu;

const COLLECTIVES: [&str; 7] =
    ["allreduce", "allgather", "reducescatter", "broadcast", "scatter", "reduce", "alltoall"];

/// Proves a collective whose whole vector has `bytes`, and returns the result.
fn proved(collective: &str, (machine, ranks): (&str, u64), bytes: u64) -> Value {
    let size = if collective == "allgather" { bytes / ranks } else { bytes };
    aicpu(&format!("run {collective} {machine} --size {size} --symbolic --json"))
        .expect(0, "")
        .json()
}

fn over_bound(result: &Value) -> f64 {
    result["model_time_us"].as_f64().unwrap() / result["bound_us"].as_f64().unwrap()
}

#[test]
fn large_calls_are_near_the_links_bound() {
    let mut ratios = Vec::new();
    for machine in [
        ("--soc a2 --topology 1x8", 8),
        ("--soc a3 --topology 2x8", 16),
        ("--soc a5 --topology 2x8", 16),
        ("--soc a3 --topology 3x4", 12),
    ] {
        for collective in COLLECTIVES {
            let ratio = over_bound(&proved(collective, machine, 480 << 20));
            // A Reduce has the most stages, and an A5's links leave the least time to fill them.
            let limit = if collective == "reduce" { 1.7 } else { 1.5 };
            assert!(ratio <= limit, "{collective} {machine:?}: {ratio}");
            ratios.push(ratio);
        }
    }
    let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
    assert!(mean <= 1.25, "{ratios:?}");
}

#[test]
fn small_calls_meet_their_targets() {
    for (collective, target_us) in [
        ("allgather", 36.0),
        ("reducescatter", 46.0),
        ("scatter", 30.0),
        ("broadcast", 64.0),
        ("allreduce", 60.0),
    ] {
        let result = proved(collective, ("--soc a5 --topology 2x8", 16), 512 << 10);
        assert!(result["model_time_us"].as_f64().unwrap() < target_us, "{result}");
    }
}

#[test]
fn every_algorithm_is_proved_and_silent_on_both_transports_at_awkward_sizes() {
    for collective in aicpu::Collective::ALL {
        let name = collective.name().to_lowercase();
        for algorithm in collective.algorithms().iter().filter(|_| COLLECTIVES.contains(&&*name)) {
            for machine in ["--soc a3 --transport native", "--soc a2 --transport hosted"] {
                let flags = format!("{machine} --topology 2x3 --root 4 --algorithm {algorithm}");
                let run =
                    aicpu(&format!("run {name} {flags} --size 7000028 --symbolic --check --json"));
                assert_eq!(run.expect(0, "").json()["algorithm"], algorithm.name());
            }
        }
    }
}

#[test]
fn dispatch_and_combine_each_take_at_most_200_us() {
    let layer = "--tokens 128 --hidden 7168 --dtype bf16 --experts 256 --top-k 8";
    for operation in ["dispatch", "combine"] {
        let command = format!("run {operation} --soc a5 --topology 2x8 {layer} --symbolic --json");
        let time = aicpu(&command).expect(0, "").json()["model_time_us"].as_f64().unwrap();
        assert!(time <= 200.0, "{operation}: {time}");
    }
}
