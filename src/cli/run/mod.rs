//! `aicpu run`: one operation on every rank, from files or generated data.

mod expected;
pub mod files;
mod inject;
mod inputs;
mod mc2;
mod operation;
mod progress;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;

use aicpu::sim::{Finding, Schedule, Statistics, VirtualNpu};
use aicpu::{Communicator, DataType, KernelLog, LinkType, Protocol, ReduceOp};
use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde_json::json;

use self::files::{Filled, Output};
use self::inject::Injection;
pub use self::inputs::{Held, Inputs};
pub use self::operation::{Job, Operation};
use crate::machine::{Machine, not_created};
use crate::outcome::{Failure, Outcome, Success};
use crate::values;

const FINDINGS_SHOWN: usize = 8;
pub const MAX_RANKS: i64 = 256;
/// All ranks' inputs and results together. The host holds each of them twice.
pub const MAX_TOTAL_BYTES: u64 = 8 << 30;

/// One rank's input and result. A device has 64 GiB, and `mc2` needs each twice.
pub const MAX_SYMBOLIC_BYTES: u64 = 16 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, ignore_case = true, value_name = "OP")]
    operation: Operation,
    /// How many ranks, at most 256 [default: the topology's devices; else 2 for send, or 4]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    ranks: Option<u32>,
    #[command(flatten)]
    machine: Machine,
    /// Through the staging buffer, or between registered buffers
    #[arg(long, value_enum, ignore_case = true, default_value_t = Mode::Opbase)]
    mode: Mode,
    /// The elements' type: i8 to u64, f16, bf16, f32 or f64 [default: u8 for send, else f32]
    #[arg(long, value_parser = values::data_type)]
    dtype: Option<DataType>,
    /// The reduction: sum, prod, max or min
    #[arg(long, value_parser = values::reduce_op, default_value = "sum")]
    op: ReduceOp,
    /// The root of reduce, broadcast and scatter
    #[arg(long, default_value_t = 0)]
    root: u32,
    /// one-shot, two-shot, ring, doubling or two-level; for send, pipelined [default: automatic]
    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,
    /// For mc2: how many all-to-alls
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// For mc2: how many turns one commit releases
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    step_size: u32,
    /// Bytes of generated input per rank, rounded to fit [default: 1M]
    #[arg(long, value_parser = values::size, conflicts_with = "input")]
    size: Option<u64>,
    /// Raw little-endian input; {rank} stands for the rank
    #[arg(long, value_name = "PATH")]
    input: Option<PathBuf>,
    /// Where the result goes; {rank} stands for the rank. A failed run leaves it as it was
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Prove the result by tracking ranges, and move no data
    #[arg(long, conflicts_with_all = ["input", "output"])]
    symbolic: bool,
    /// Print the critical path and the links' use, in modelled time
    #[arg(long)]
    summary: bool,
    /// Look for races, and name the kernel's lines in a diagnosis
    #[arg(long)]
    check: bool,
    /// Vary the schedule, and fix it
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// absent:R, late:R:SECONDS, crash:R, link:A-B, no-commit:R or mismatch:R:dtype|count|op|root
    #[arg(long, value_name = "FAULT")]
    inject: Vec<Injection>,
    /// Write a Chrome trace, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print the kernels' logs
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    Opbase,
    Offload,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (job, from_files) = prepare(arguments)?;
    let outputs = files::outputs(arguments.output.as_deref(), &job)?;
    let trace = arguments.trace.as_deref().map(Output::new).transpose()?;
    if trace.as_ref().is_some_and(|trace| outputs.iter().any(|(_, output)| output.replaces(trace)))
    {
        return Err(Failure::refused("--trace and --output name the same file"));
    }
    let paths = arguments.trace.as_deref().zip(arguments.input.as_deref());
    if paths.is_some_and(|(trace, input)| files::is_input(trace, input, &job)) {
        return Err(Failure::refused("--trace and --input name the same file"));
    }
    let chips = &arguments.machine.chips;
    trace.iter().try_for_each(|trace| trace.spare_topology("--trace", chips))?;
    outputs.iter().try_for_each(|(_, output)| output.spare_topology("--output", chips))?;
    let options = job.adjust(arguments.machine.options()?);

    let needs_sim = [
        (arguments.check, "--check"),
        (arguments.seed.is_some(), "--seed"),
        (trace.is_some(), "--trace"),
        (arguments.symbolic, "--symbolic"),
        (arguments.summary, "--summary"),
        (
            arguments.inject.iter().any(|fault| matches!(fault, Injection::Link(..))),
            "--inject link",
        ),
    ];
    let (runtime, npu) = arguments.machine.start(
        job.ranks,
        needs_sim.iter().find(|(used, _)| *used).map(|(_, flag)| *flag),
        |config| {
            config
                .schedule(arguments.seed.map_or(Schedule::Lockstep, Schedule::Seeded))
                .check(arguments.check)
                .trace(trace.is_some() || arguments.summary)
        },
    )?;
    let kernel = if arguments.check { aicpu::traced_kernel() } else { aicpu::standard_kernel() };
    let ranks =
        Communicator::create(&runtime, job.ranks, &kernel, &options).map_err(not_created)?;
    npu.iter().for_each(|npu| inject::break_links(&arguments.inject, npu));

    let inputs = from_files.map_or_else(|| Inputs::generate(&job, npu.as_ref()), Inputs::Files);
    let note = links_note(&ranks)?;
    let logs: Mutex<Vec<(u32, KernelLog)>> = Mutex::default();
    let results = progress::shown(npu.as_ref(), || {
        aicpu::run_ranks(ranks, |comm| {
            let result = inject::run_rank(&arguments.inject, &job, comm, &inputs, &options);
            if arguments.verbose || trace.is_some() {
                logs.lock()
                    .expect("no holder panics")
                    .extend(comm.take_logs().into_iter().map(|log| (comm.rank(), log)));
            }
            result
        })
    });
    let mut logs = logs.into_inner().expect("no holder panics");
    logs.sort_by_key(|(rank, log)| (log.time, *rank));
    if arguments.verbose {
        logs.iter().for_each(|(rank, log)| say!("rank {rank} {}: {}", log.level, log.message));
    }
    // The timeline of a failed run is the one that is wanted most.
    let traced = trace
        .zip(npu.as_ref())
        .map(|(file, npu)| file.fill(|out| npu.write_trace(out, &logs)).and_then(Filled::commit));
    let findings = npu.as_ref().map(VirtualNpu::findings).unwrap_or_default();
    // What the checker found before a hang may well be its reason.
    let results = results.map_err(|error| {
        findings.iter().take(FINDINGS_SHOWN).for_each(|finding| say!("checker: {finding}"));
        Failure::from(error).with("findings", json!(findings))
    })?;
    let unwritten = |error| Failure::failed("output", &[], error);
    traced.transpose().map_err(unwritten)?;

    report_findings(&findings)?;
    let verified = inputs.verify(&job, &results)?;
    let results = Vec::from_iter(results.into_iter().map(|result| result.bytes));
    files::write_all(outputs, &results).map_err(unwritten)?;
    let mut success = report(&job, verified, npu.as_ref().map(VirtualNpu::statistics));
    success.json["note"] = json!(note);
    success.lines.extend(note);
    if let Some(summary) = npu.filter(|_| arguments.summary).map(|npu| npu.summary()) {
        success.lines.push(summary.to_string());
        success.json["summary"] = json!(summary);
    }
    Ok(success)
}

/// Names the links among these ranks' that we cannot drive on hardware, if there are any.
pub fn links_note(ranks: &[Communicator]) -> aicpu::Result<Option<String>> {
    let links = (0..ranks.len() as u32).map(|peer| ranks[0].link(peer));
    let mut links = links.collect::<aicpu::Result<BTreeSet<_>>>()?;
    links.retain(|link| matches!(link, LinkType::Roce | LinkType::Ub));
    let names = Vec::from_iter(links.iter().map(|link| link.name())).join(" and ");
    Ok((!links.is_empty()).then(|| format!("the ranks are joined by {names}")))
}

/// Checks the flags against each other, and reads the input files if there are any.
fn prepare(arguments: &Arguments) -> anyhow::Result<(Job, Option<Vec<Vec<u8>>>)> {
    let (operation, is_send) = (arguments.operation, arguments.operation == Operation::Send);
    let mut job = Job {
        operation,
        ranks: arguments.machine.chips.devices(
            "--ranks",
            arguments.ranks,
            if is_send { 2 } else { 4 },
        )?,
        data_type: arguments.dtype.unwrap_or(if is_send { DataType::U8 } else { DataType::F32 }),
        protocol: if arguments.mode == Mode::Offload {
            Protocol::Offload
        } else {
            Protocol::OpBase
        },
        repeats: arguments.repeats,
        step_size: arguments.step_size,
        op: arguments.op,
        root: arguments.root,
        algorithm: None,
        bytes: 0,
        symbolic: arguments.symbolic,
    };
    arguments.algorithm.as_deref().map(|name| job.choose(name)).transpose()?;
    job.check()?;
    arguments.inject.iter().try_for_each(|fault| fault.check(&job)).context("--inject")?;
    let inputs = match &arguments.input {
        Some(pattern) => Some(files::inputs(pattern, &mut job)?),
        None => {
            job.fit(arguments.size.unwrap_or(1 << 20));
            ensure!(job.bytes <= job.max_bytes(), "{}", job.too_large("--size"));
            None
        }
    };
    Ok((job, inputs))
}

pub fn report_findings(findings: &[Finding]) -> Result<(), Failure> {
    let Some(first) = findings.first() else { return Ok(()) };
    let text =
        Vec::from_iter(findings.iter().take(FINDINGS_SHOWN).map(ToString::to_string)).join("\n  ");
    Err(Failure::failed(json!(first.kind).as_str().unwrap_or_default(), &first.devices, text)
        .with("findings", json!(findings)))
}

fn report(job: &Job, verified: bool, statistics: Option<Statistics>) -> Success {
    let Job { operation, ranks, bytes, symbolic, .. } = job;
    let sqes = statistics.map(|statistics| statistics.sqes);
    let micros = statistics.map(|statistics| statistics.model_time.as_nanos() as f64 / 1000.0);
    let verdict = if *symbolic {
        "proved"
    } else if verified {
        "verified"
    } else {
        "not verified"
    };
    let mut line = format!("{operation}: {ranks} ranks, {bytes} bytes, {verdict}");
    if let Some((sqes, micros)) = sqes.zip(micros) {
        line +=
            &format!("; the virtual NPU executed {sqes} SQEs in {micros:.1} us of modelled time");
    }
    let json = json!({"op": operation.to_string(), "ranks": ranks, "bytes": bytes, "verified": verified, "sqes": sqes, "model_time_us": micros});
    Success { lines: vec![line], json }
}
