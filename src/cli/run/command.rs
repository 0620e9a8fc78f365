//! The flags of `aicpu run`, and its steps from checking them to printing the result.

use std::path::PathBuf;
use std::sync::Mutex;

use aicpu::sim::{Schedule, VirtualNpu};
use aicpu::{DataType, KernelLog, ReduceOp};
use anyhow::{Context, ensure};
use serde_json::json;

use super::inject::{self, Injection};
use super::layer_flags::LayerFlags;
use super::report::{Measured, Report};
use super::{progress, rank_files};
use crate::files::Output;
use crate::machine::links_note;
use crate::outcome::{FINDINGS_SHOWN, Failure, Outcome, report_findings};
use crate::values;
use crate::workload::{Inputs, MAX_RANKS, Operation, Workload, WorkloadFlags, beside};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS), help = ranks_help())]
    ranks: Option<u32>,
    #[command(flatten)]
    common: WorkloadFlags,
    /// The elements' type: i8 to u64, f16, bf16, f32 or f64 [default: u8 for send, else f32]
    #[arg(long, value_parser = values::data_type)]
    dtype: Option<DataType>,
    /// The reduction: sum, prod, max or min
    #[arg(long, value_parser = values::reduce_op, default_value = "sum")]
    op: ReduceOp,
    /// The root of reduce, broadcast and scatter
    #[arg(long, default_value_t = 0)]
    root: u32,
    /// For mc2: how many all-to-alls to run in a row
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// For mc2: how many blocks (turns) each commit releases
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    step_size: u32,
    /// Bytes of generated input per rank, rounded down to whole blocks [default: 1M]
    #[arg(long, value_parser = values::size, conflicts_with = "input")]
    size: Option<u64>,
    /// Read raw little-endian input from this file; {rank} stands for the rank
    #[arg(long, conflicts_with = "symbolic", value_name = "PATH")]
    input: Option<PathBuf>,
    /// Write the result to this file, unless the run fails; {rank} stands for the rank
    #[arg(long, conflicts_with = "symbolic", value_name = "PATH")]
    output: Option<PathBuf>,
    /// Print the critical path and the links' use, in modelled time
    #[arg(long)]
    summary: bool,
    /// Check for races, and name the kernel's source lines in a diagnosis
    #[arg(long)]
    check: bool,
    /// Run the queues in a random order that this seed makes repeatable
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
    #[command(flatten)]
    layer: LayerFlags,
}

impl Arguments {
    fn schedule(&self) -> Schedule {
        self.seed.map_or(Schedule::Lockstep, Schedule::Seeded)
    }
}

fn ranks_help() -> String {
    format!(
        "How many ranks, at most {MAX_RANKS} [default: the topology's devices; else 2 for send, or 4]"
    )
}

pub fn run(arguments: &Arguments) -> Outcome {
    let (mut work, from_files) = prepare(arguments)?;
    let (outputs, trace) = check_outputs(arguments, &work)?;
    let (machine, traces) = (&arguments.common.machine, trace.is_some() || arguments.summary);
    let options = work.configure(machine.options()?);
    work.user = arguments.common.user_operator()?;

    let breaks_link = arguments.inject.iter().any(|fault| matches!(fault, Injection::Link(..)));
    let sim_only = [
        (arguments.check, "--check"),
        (arguments.seed.is_some(), "--seed"),
        (trace.is_some(), "--trace"),
        (work.symbolic, "--symbolic"),
        (arguments.summary, "--summary"),
        (breaks_link, "--inject link"),
    ];
    let (runtime, npu) = machine.start(work.ranks, &sim_only, |config| {
        config.schedule(arguments.schedule()).check(arguments.check).trace(traces)
    })?;
    let ranks = machine.create((&runtime, work.ranks), &work.kernel(arguments.check), &options)?;
    npu.iter().for_each(|npu| inject::break_links(&arguments.inject, npu));

    let inputs = from_files.map_or_else(|| Inputs::generate(&work, npu.as_ref()), Inputs::Files);
    let note = links_note(&ranks)?;
    let bound_us = npu.as_ref().and_then(|_| work.bound_us(&ranks));
    let logs: Mutex<Vec<(u32, KernelLog)>> = Mutex::default();
    let results = progress::with_spinner(npu.as_ref(), || {
        aicpu::run_ranks(ranks, |comm| {
            let result = inject::run_rank(&arguments.inject, &work, comm, &inputs, &options);
            if arguments.verbose || trace.is_some() {
                let own = comm.take_logs().into_iter().map(|log| (comm.rank(), log));
                logs.lock().expect("no holder panics").extend(own);
            }
            result.map(|result| (result, work.algorithm_run(comm)))
        })
    });
    let mut logs = logs.into_inner().expect("no holder panics");
    logs.sort_by_key(|(rank, log)| (log.time, *rank));
    if arguments.verbose {
        logs.iter().for_each(|(rank, log)| say!("rank {rank} {}: {}", log.level, log.message));
    }
    // Write the trace before looking at the results: it is most useful after a failure.
    let traced = trace
        .zip(npu.as_ref())
        .map(|(file, npu)| file.write(|out| npu.write_trace(out, &logs))?.commit());
    let findings = npu.as_ref().map(VirtualNpu::findings).unwrap_or_default();
    // The checker's findings may explain a hang, so they are printed with the error.
    let results = results.map_err(|error| {
        findings.iter().take(FINDINGS_SHOWN).for_each(|finding| say!("checker: {finding}"));
        work.failure(error).with("findings", json!(findings))
    })?;
    let (results, algorithms): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    let unwritten = |error| Failure::failed("output", &[], error);
    traced.transpose().map_err(unwritten)?;

    report_findings(&findings)?;
    let verified = inputs.verify(&work, &results)?;
    let results = Vec::from_iter(results.into_iter().map(|result| result.bytes));
    rank_files::write_all(outputs, &results).map_err(unwritten)?;
    let measured = Measured::new(algorithms[0], npu.as_ref());
    let summary = npu.filter(|_| arguments.summary).map(|npu| npu.summary());
    // The built-in operator's run needs as much memory again.
    drop((inputs, results, runtime));
    let builtin = work.builtin().and_then(|work| beside(measure_builtin(arguments, &work)));
    Ok(Report { work, verified, measured, builtin, bound_us, note, summary }.into())
}

/// Runs `work` on a virtual NPU of its own, without the faults and the files of the main run.
fn measure_builtin(arguments: &Arguments, work: &Workload) -> Result<Measured, Failure> {
    let machine = &arguments.common.machine;
    let options = work.configure(machine.options()?);
    let (runtime, npu) =
        machine.start(work.ranks, &[], |config| config.schedule(arguments.schedule()))?;
    let ranks = machine.create((&runtime, work.ranks), &work.kernel(false), &options)?;
    let inputs = Inputs::generate(work, npu.as_ref());
    let algorithms = progress::with_spinner(npu.as_ref(), || {
        aicpu::run_ranks(ranks, |comm| {
            inject::run_rank(&[], work, comm, &inputs, &options).map(|_| work.algorithm_run(comm))
        })
    })?;
    Ok(Measured::new(algorithms[0], npu.as_ref()))
}

/// The result files by rank, and the trace file.
type Outputs = (Vec<(u32, Output)>, Option<Output>);

/// Checks that the files to be written are writable, and that none overwrites another flag's file.
fn check_outputs(arguments: &Arguments, work: &Workload) -> anyhow::Result<Outputs> {
    let Arguments { input, output, trace: trace_path, common, .. } = arguments;
    let outputs = output.as_ref().map_or(Ok(Vec::new()), |path| rank_files::outputs(path, work))?;
    let trace = trace_path.as_deref().map(Output::new).transpose()?;
    let topology = common.machine.sim.topology_file();
    if let Some((trace, path)) = trace.as_ref().zip(trace_path.as_ref()) {
        let is_output = outputs.iter().any(|(_, output)| output.replaces(trace));
        ensure!(!is_output, "--trace and --output name the same file");
        for (flag, pattern) in [("--input", input), ("--routing", &arguments.layer.routing)] {
            let is_read = pattern.as_ref().is_some_and(|it| rank_files::is_input(path, it, work));
            ensure!(!is_read, "--trace and {flag} name the same file");
        }
        trace.protect_topology("--trace", topology)?;
    }
    if let Some((output, routing)) = output.as_ref().zip(arguments.layer.routing.as_ref()) {
        let is_routing =
            |rank| rank_files::is_input(&rank_files::path_for(output, rank), routing, work);
        ensure!(!(0..work.ranks).any(is_routing), "--output and --routing name the same file");
    }
    outputs.iter().try_for_each(|(_, output)| output.protect_topology("--output", topology))?;
    Ok((outputs, trace))
}

/// Checks the flags against each other, and reads the input files if there are any.
fn prepare(arguments: &Arguments) -> anyhow::Result<(Workload, Option<Vec<Vec<u8>>>)> {
    let Arguments { ref common, ranks, dtype, op, root, repeats, step_size, .. } = *arguments;
    let is_send = common.operation == Operation::Send;
    let ranks = common.machine.sim.devices("--ranks", ranks, if is_send { 2 } else { 4 })?;
    let data_type = dtype.unwrap_or(if is_send { DataType::U8 } else { DataType::F32 });
    let mut work = Workload { repeats, step_size, ..common.build(ranks, data_type, op, root)? };
    work.check()?;
    arguments.inject.iter().try_for_each(|fault| fault.check(&work)).context("--inject")?;
    if let Some(layer) = arguments.layer.build(common.operation, ranks)? {
        let operation = common.operation;
        ensure!(arguments.size.is_none(), "{operation} takes --tokens and --hidden, not --size");
        work.set_layer(layer)?;
        let inputs = arguments.input.as_ref().map(|pattern| rank_files::read_rows(pattern, &work));
        return inputs.transpose().map(|inputs| (work, inputs));
    }
    let inputs = match &arguments.input {
        Some(pattern) => Some(rank_files::read_inputs(pattern, &mut work)?),
        None => {
            work.set_size(arguments.size.unwrap_or(1 << 20));
            ensure!(work.bytes <= work.max_bytes(), "{}", work.too_large("--size"));
            None
        }
    };
    Ok((work, inputs))
}
