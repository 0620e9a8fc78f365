//! `aicpu bench`: a size sweep with the flags and columns of `hccl_test`.

use std::time::Duration;

use aicpu::sim::Schedule;
use aicpu::{Communicator, DataType, Device, Protocol, ReduceOp};
use anyhow::ensure;
use serde_json::json;

use crate::machine::{Machine, not_created};
use crate::outcome::{Outcome, Success};
use crate::run::{Held, Inputs, Job, MAX_RANKS, Mode, Operation, links_note};
use crate::values;

const MAX_ROWS: usize = 1000;
/// More is a slip of the hand, and would run for days.
const MAX_CALLS: i64 = 1_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, ignore_case = true, value_name = "OP")]
    operation: Operation,
    /// The first size; for allgather and reducescatter, of the large buffer [default: 64M]
    #[arg(short = 'b', long, value_parser = values::size)]
    minbytes: Option<u64>,
    /// The last size [default: 64M, or the first if that is larger]
    #[arg(short = 'e', long, value_parser = values::size)]
    maxbytes: Option<u64>,
    /// Add this many bytes; 0 runs the first size alone [default: a tenth of the range]
    #[arg(short = 'i', long, value_parser = values::size, conflicts_with = "stepfactor")]
    stepbytes: Option<u64>,
    /// Multiply by this
    #[arg(short = 'f', long)]
    stepfactor: Option<f64>,
    /// Timed iterations
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=MAX_CALLS))]
    iters: u32,
    /// Untimed iterations before them
    #[arg(short = 'w', long = "warmup_iters", alias = "warmup-iters", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=MAX_CALLS))]
    warmup_iters: u32,
    #[arg(short = 'd', long, alias = "dtype", value_parser = values::data_type, default_value = "fp32")]
    datatype: DataType,
    #[arg(short = 'o', long, value_parser = values::reduce_op, default_value = "sum")]
    op: ReduceOp,
    #[arg(short = 'r', long, default_value_t = 0)]
    root: u32,
    /// How many ranks [default: 2 for send, else 8]
    #[arg(short = 'p', long, alias = "ranks", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    npus: Option<u32>,
    /// 0 not to verify the results
    #[arg(short = 'c', long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=2))]
    check: u8,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Mode::Opbase)]
    mode: Mode,
    /// As for `run`
    #[arg(long, value_name = "NAME")]
    algorithm: Option<String>,
    /// Prove the results by tracking ranges, and move no data
    #[arg(long)]
    symbolic: bool,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let jobs = jobs(arguments)?;
    let (ranks, options) = (jobs[0].ranks, jobs[0].adjust(arguments.machine.options()?));
    let (runtime, npu) =
        arguments.machine.start(ranks, arguments.symbolic.then_some("--symbolic"), |config| {
            config.schedule(Schedule::Lockstep)
        })?;
    let members = (0..ranks)
        .map(|ordinal| Ok((Device::open(&runtime, ordinal)?, options.clone())))
        .collect::<aicpu::Result<Vec<_>>>()?;

    let Arguments { iters, warmup_iters, .. } = *arguments;
    let (first, last) = (reported_bytes(&jobs[0]), reported_bytes(&jobs[jobs.len() - 1]));
    let mut lines = vec![format!(
        "the minbytes is {first}, maxbytes is {last}, iters is {iters}, warmup_iters is {warmup_iters}"
    )];
    lines.extend(npu.iter().map(|_| {
        "times are modelled by the virtual NPU, and have never been compared with hardware".into()
    }));
    lines.push(format!(
        "{:<17} | {:<14} | {:<20} | check_result:",
        "data_size(Bytes):", "aveg_time(us):", "alg_bandwidth(GB/s):"
    ));
    let (mut rows, mut wrong, mut note) = (Vec::new(), None, None);
    for job in &jobs {
        let inputs = Inputs::generate(job, npu.as_ref());
        let comms =
            Communicator::create_on(&members, &aicpu::standard_kernel()).map_err(not_created)?;
        if rows.is_empty() {
            note = links_note(&comms)?;
            lines.splice(1..1, note.clone());
        }
        let (times, results): (Vec<_>, Vec<_>) =
            aicpu::run_ranks(comms, |comm| time(job, comm, &inputs, arguments))?
                .into_iter()
                .unzip();
        let verdict = (arguments.check > 0).then(|| inputs.verify(job, &results));

        let (bytes, ok) = (reported_bytes(job), !matches!(verdict, Some(Err(_))));
        let micros = times.into_iter().max().unwrap_or_default().as_nanos() as f64
            / 1000.0
            / f64::from(iters);
        let gbps = if micros > 0.0 { bytes as f64 / micros / 1000.0 } else { 0.0 };
        let word = verdict.as_ref().map_or("NULL", |_| if ok { "success" } else { "failed" });
        lines.push(format!("{bytes:<17} | {micros:<14.2} | {gbps:<20.5} | {word}"));
        rows.push(json!({"bytes": bytes, "time_us": micros, "algbw_gbps": gbps, "ok": ok}));
        wrong = wrong.or(verdict.and_then(Result::err));
    }
    let (modelled, verified) = (npu.is_some(), arguments.check > 0 && wrong.is_none());
    let json = json!({"rows": rows, "modelled": modelled, "verified": verified, "note": note});
    Success { lines, json }.unless(wrong)
}

fn reported_bytes(job: &Job) -> u64 {
    if job.operation == Operation::AllGather { job.result_bytes(0) } else { job.bytes }
}

/// One for each size.
fn jobs(arguments: &Arguments) -> anyhow::Result<Vec<Job>> {
    let operation = arguments.operation;
    ensure!(
        operation != Operation::Mc2,
        "mc2 is paced by its compute side, so it has no speed of its own to measure"
    );
    let mut job = Job {
        operation,
        ranks: arguments.machine.chips.devices(
            "--npus",
            arguments.npus,
            if operation == Operation::Send { 2 } else { 8 },
        )?,
        data_type: arguments.datatype,
        op: arguments.op,
        root: arguments.root,
        protocol: if arguments.mode == Mode::Offload {
            Protocol::Offload
        } else {
            Protocol::OpBase
        },
        algorithm: None,
        repeats: 1,
        step_size: 1,
        bytes: 0,
        symbolic: arguments.symbolic,
    };
    arguments.algorithm.as_deref().map(|name| job.choose(name)).transpose()?;
    job.check()?;

    let first = arguments.minbytes.unwrap_or(arguments.maxbytes.unwrap_or(u64::MAX).min(64 << 20));
    let last = arguments.maxbytes.unwrap_or(first.max(64 << 20));
    ensure!(first <= last, "--minbytes {first} is above --maxbytes {last}");
    ensure!(arguments.stepfactor.is_none_or(|factor| factor > 1.0), "--stepfactor must be above 1");
    let step = arguments.stepbytes.unwrap_or(((last - first) / 10).max(1));
    let next = |&size: &u64| match arguments.stepfactor {
        Some(factor) => Some(((size as f64 * factor) as u64).max(size.saturating_add(1))),
        None => size.checked_add(step).filter(|_| step > 0),
    };
    let sizes = Vec::from_iter(
        std::iter::successors(Some(first), next)
            .take_while(|&size| size <= last)
            .take(MAX_ROWS + 1),
    );
    ensure!(sizes.len() <= MAX_ROWS, "the sweep has more than {MAX_ROWS} sizes");

    let share = if operation == Operation::AllGather { job.ranks.into() } else { 1 };
    ensure!(last.div_ceil(share) <= job.max_bytes(), job.too_large("--maxbytes"));
    let sized = |size: u64| {
        let mut job = job.clone();
        job.fit(size.div_ceil(share).next_multiple_of(job.unit()));
        job
    };
    Ok(sizes.into_iter().map(sized).collect())
}

/// The time of all timed iterations, and the result.
fn time(
    job: &Job,
    comm: &Communicator,
    inputs: &Inputs,
    arguments: &Arguments,
) -> aicpu::Result<(Duration, Held)> {
    let (device, stream) = (comm.device(), comm.device().stream()?);
    let input = inputs.put(job, comm)?;
    let result = job.result_buffer(comm, &input)?;
    let repeat = |times| (0..times).try_for_each(|_| job.queue(comm, &input, &result, &stream));
    repeat(arguments.warmup_iters)?;
    comm.barrier(&stream)?;
    stream.synchronize()?;
    let start = device.now();
    repeat(arguments.iters)?;
    stream.synchronize()?;
    Ok((device.now() - start, inputs.take(result, arguments.check > 0)?))
}
