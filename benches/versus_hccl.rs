//! Compares our collectives with those of Huawei's operator library, in modelled time on two
//! servers of eight A5s. It prints a Markdown table, and draws `docs/versus-hccl.svg`.
//!
//! Both libraries are timed by the sysroot's `collective_test` under `aicpu launch --symbolic`, which
//! also proves the results. The time is that of the second call, on the slowest rank.

mod plot;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const MACHINE: &str = "--soc a5 --topology 2x8 --preset physical --symbolic";
const SIZES: [(&str, &str); 3] = [("512K", "512 KiB"), ("16M", "16 MiB"), ("512M", "512 MiB")];
/// The modelled microseconds of `hicann/hccl` 9.2, at `09300b7`, for each size. Its licence is not
/// ours, so this program does not build it. `docs/contest.md` says how it runs on the virtual NPU.
const HCCL_US: [(&str, [f64; 3]); 7] = [
    ("AllReduce", [73.6, 276.4, 3366.2]),
    ("AllGather", [47.6, 121.7, 1355.6]),
    ("ReduceScatter", [54.0, 145.9, 1886.3]),
    ("Broadcast", [89.0, 152.1, 2284.1]),
    ("Reduce", [124.2, 223.7, 3600.1]),
    ("Scatter", [84.6, 132.5, 1709.7]),
    ("AlltoAll", [39.6, 83.9, 1767.0]),
];
const CHART: plot::Chart = plot::Chart {
    title: "Modelled time over the links' bound, on 2x8 A5 (shorter is faster)",
    series: ["aicpu", "HCCL 9.2"],
    powers: 0.0..7.5,
    ticks: &[
        (1.0, "1x"),
        (2.0, "2x"),
        (4.0, "4x"),
        (8.0, "8x"),
        (16.0, "16x"),
        (32.0, "32x"),
        (64.0, "64x"),
        (128.0, "128x"),
    ],
};

/// Runs a command in `folder`, and returns its output. The arguments are split at spaces.
fn output(folder: &Path, program: &str, arguments: &str) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).current_dir(folder);
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} {arguments} failed: {error}");
    Ok(String::from_utf8(output.stdout)?)
}

fn aicpu(folder: &Path, arguments: &str) -> Result<String> {
    output(folder, env!("CARGO_BIN_EXE_aicpu"), arguments)
}

fn second_call_us(folder: &Path, collective: &str, size: &str) -> Result<f64> {
    let text = aicpu(folder, &format!("launch {MACHINE} -- ./test {collective} {size} --no-data"))?;
    let time = text.lines().find_map(|line| line.strip_prefix("call 2: ")?.split(' ').next());
    Ok(time.with_context(|| format!("there is no second call in {text}"))?.parse()?)
}

fn bound_us(folder: &Path, collective: &str, size: &str) -> Result<f64> {
    let sweep = format!("bench {collective} -b {size} -e {size} -w 0 -n 1 {MACHINE} --json");
    let result: Value = serde_json::from_str(&aicpu(folder, &sweep)?)?;
    result["rows"][0]["bound_us"].as_f64().context("there is no bound")
}

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    aicpu(folder, "sysroot cann")?;
    let libraries = "-Icann/include -Lcann/lib64 -lhcomm -lascendcl -pthread -ldl";
    output(folder, "cc", &format!("cann/tools/collective_test.c {libraries} -o test"))?;

    println!("| Collective | Size | Bound, µs | HCCL, µs | Ours, µs | HCCL / ours |");
    println!("|---|---|---|---|---|---|");
    let mut rows = Vec::new();
    for (column, (size, size_name)) in SIZES.into_iter().enumerate() {
        for (collective, hccl) in HCCL_US.map(|(name, times)| (name, times[column])) {
            let ours = second_call_us(folder, collective, size)?;
            let (bound, speed_up) = (bound_us(folder, collective, size)?, hccl / ours);
            println!(
                "| {collective} | {size_name} | {bound:.1} | {hccl:.1} | {ours:.1} | {speed_up:.2} |"
            );
            rows.push((format!("{collective}, {size_name}"), [ours / bound, hccl / bound]));
        }
    }
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/versus-hccl.svg");
    Ok(std::fs::write(chart, CHART.svg(&rows))?)
}
