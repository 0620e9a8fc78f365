//! `aicpu bench`: a size sweep with the flags and columns of `hccl_test`.

use std::time::Duration;

use aicpu::sim::{Config, Schedule};
use aicpu::{Communicator, DataType, Device, ReduceOp};
use anyhow::ensure;
use serde_json::json;

use crate::machine::links_note;
use crate::outcome::{Outcome, Success};
use crate::values;
use crate::workload::{Inputs, MAX_RANKS, Operation, RankResult, Workload, WorkloadFlags};

const MAX_ROWS: usize = 1000;
/// The limit on `--iters` and `--warmup_iters`. More would run for days, so it must be a typo.
const MAX_CALLS: i64 = 1_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The first size; for allgather and reducescatter, that of the larger buffer [default: 64M]
    #[arg(short = 'b', long, value_parser = values::size)]
    minbytes: Option<u64>,
    /// The last size [default: 64M, or the first if that is larger]
    #[arg(short = 'e', long, value_parser = values::size)]
    maxbytes: Option<u64>,
    /// Add this many bytes at each step; 0 runs the first size alone [default: a tenth of the range]
    #[arg(short = 'i', long, value_parser = values::size, conflicts_with = "stepfactor")]
    stepbytes: Option<u64>,
    /// Multiply the size by this at each step
    #[arg(short = 'f', long)]
    stepfactor: Option<f64>,
    /// Timed iterations
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=MAX_CALLS))]
    iters: u32,
    /// Untimed iterations before the timed ones
    #[arg(short = 'w', long = "warmup_iters", alias = "warmup-iters", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=MAX_CALLS))]
    warmup_iters: u32,
    /// The elements' type
    #[arg(short = 'd', long, alias = "dtype", value_parser = values::data_type, default_value = "fp32")]
    datatype: DataType,
    /// The reduction: sum, prod, max or min
    #[arg(short = 'o', long, value_parser = values::reduce_op, default_value = "sum")]
    op: ReduceOp,
    /// The root of reduce, broadcast and scatter
    #[arg(short = 'r', long, default_value_t = 0)]
    root: u32,
    /// How many ranks [default: 2 for send, else 8]
    #[arg(short = 'p', long, alias = "ranks", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    npus: Option<u32>,
    /// 0 skips the verification of the results
    #[arg(short = 'c', long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=2))]
    check: u8,
    #[command(flatten)]
    common: WorkloadFlags,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let sweep = sweep(arguments)?;
    let WorkloadFlags { ref machine, symbolic, .. } = arguments.common;
    let (ranks, options) = (sweep[0].ranks, sweep[0].configure(machine.options()?));
    let lockstep = |config: Config| config.schedule(Schedule::Lockstep);
    let (runtime, npu) = machine.start(ranks, &[(symbolic, "--symbolic")], lockstep)?;
    // Held so that the devices are not closed and opened again for each size.
    let _devices = (0..ranks)
        .map(|ordinal| Device::open(&runtime, ordinal))
        .collect::<aicpu::Result<Vec<_>>>()?;

    let Arguments { iters, warmup_iters, .. } = *arguments;
    let (first, last) = (reported_bytes(&sweep[0]), reported_bytes(&sweep[sweep.len() - 1]));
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
    for work in &sweep {
        let inputs = Inputs::generate(work, npu.as_ref());
        let comms = machine.create((&runtime, ranks), &aicpu::standard_kernel(), &options)?;
        if rows.is_empty() {
            note = links_note(&comms)?;
            lines.splice(1..1, note.clone());
        }
        let timed = aicpu::run_ranks(comms, |comm| time(work, comm, &inputs, arguments))?;
        let (times, results): (Vec<_>, Vec<_>) = timed.into_iter().unzip();
        let verdict = (arguments.check > 0).then(|| inputs.verify(work, &results));

        let (bytes, ok) = (reported_bytes(work), !matches!(verdict, Some(Err(_))));
        let slowest = times.into_iter().max().unwrap_or_default();
        let micros = slowest.as_nanos() as f64 / 1000.0 / f64::from(iters);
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

/// The size that `hccl_test` reports: the input's, but for an all-gather the result's.
fn reported_bytes(work: &Workload) -> u64 {
    if work.operation == Operation::AllGather { work.result_bytes(0) } else { work.bytes }
}

/// Builds one workload for each size of the sweep.
fn sweep(arguments: &Arguments) -> anyhow::Result<Vec<Workload>> {
    let Arguments { ref common, npus, datatype, op, root, .. } = *arguments;
    let operation = common.operation;
    ensure!(
        operation != Operation::Mc2,
        "mc2 is paced by its compute side, so it has no speed of its own to measure"
    );
    let default_ranks = if operation == Operation::Send { 2 } else { 8 };
    let ranks = common.machine.sim.devices("--npus", npus, default_ranks)?;
    let work = common.build(ranks, datatype, op, root)?;
    work.check()?;

    let first = arguments.minbytes.unwrap_or(arguments.maxbytes.unwrap_or(u64::MAX).min(64 << 20));
    let last = arguments.maxbytes.unwrap_or(first.max(64 << 20));
    ensure!(first <= last, "--minbytes {first} is above --maxbytes {last}");
    ensure!(arguments.stepfactor.is_none_or(|factor| factor > 1.0), "--stepfactor must be above 1");
    let step = arguments.stepbytes.unwrap_or(((last - first) / 10).max(1));
    let next = |&size: &u64| match arguments.stepfactor {
        Some(factor) => Some(((size as f64 * factor) as u64).max(size.saturating_add(1))),
        None => size.checked_add(step).filter(|_| step > 0),
    };
    let sizes = std::iter::successors(Some(first), next).take_while(|&size| size <= last);
    let sizes = Vec::from_iter(sizes.take(MAX_ROWS + 1));
    ensure!(sizes.len() <= MAX_ROWS, "the sweep has more than {MAX_ROWS} sizes");

    let share = if operation == Operation::AllGather { work.ranks.into() } else { 1 };
    ensure!(last.div_ceil(share) <= work.max_bytes(), work.too_large("--maxbytes"));
    let sized = |size: u64| {
        let mut work = work.clone();
        work.set_size(size.div_ceil(share).next_multiple_of(work.unit()));
        work
    };
    Ok(sizes.into_iter().map(sized).collect())
}

/// Runs one rank's iterations. Returns the total time of the timed ones, and the result.
fn time(
    work: &Workload,
    comm: &Communicator,
    inputs: &Inputs,
    arguments: &Arguments,
) -> aicpu::Result<(Duration, RankResult)> {
    let (device, stream) = (comm.device(), comm.device().stream()?);
    let input = inputs.upload(work, comm)?;
    let result = work.result_buffer(comm, &input)?;
    let repeat = |times| (0..times).try_for_each(|_| work.queue(comm, &input, &result, &stream));
    repeat(arguments.warmup_iters)?;
    comm.barrier(&stream)?;
    stream.synchronize()?;
    let start = device.now();
    repeat(arguments.iters)?;
    stream.synchronize()?;
    Ok((device.now() - start, inputs.download(result, arguments.check > 0)?))
}
