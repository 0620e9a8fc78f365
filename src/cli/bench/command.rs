//! The flags of `aicpu bench`, and the timing of each size.

use aicpu::sim::{Config, Schedule, VirtualNpu};
use aicpu::{Communicator, DataType, Device, ReduceOp, Runtime};
use anyhow::ensure;
use serde_json::json;

use super::table::{self, Row, Timing};
use crate::machine::links_note;
use crate::outcome::{Failure, Outcome, Success};
use crate::values;
use crate::workload::{Inputs, MAX_RANKS, Operation, RankResult, Workload, WorkloadFlags, beside};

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
    let mut sweep = sweep(arguments)?;
    let user = arguments.common.user_operator()?;
    sweep.iter_mut().for_each(|work| work.user.clone_from(&user));
    let (mut rows, mut wrong, mut note) = (Vec::new(), None, None);
    let machine = Machine::start(arguments, sweep[0].ranks)?;
    for work in &sweep {
        let measured = machine.measure(arguments, work)?;
        rows.push(measured.row);
        (wrong, note) = (wrong.or(measured.wrong), measured.note);
    }
    let modelled = machine.npu.is_some();
    drop(machine);
    if user.is_some() && wrong.is_none() {
        let machine = Machine::start(arguments, sweep[0].ranks)?;
        for (row, work) in rows.iter_mut().zip(sweep.iter().flat_map(Workload::builtin)) {
            row.builtin = beside(machine.measure(arguments, &work)).map(|it| it.row.timing);
        }
    }

    let Arguments { iters, warmup_iters, .. } = *arguments;
    let (first, last) = (rows[0].bytes, rows[rows.len() - 1].bytes);
    let mut lines = vec![format!(
        "the minbytes is {first}, maxbytes is {last}, iters is {iters}, warmup_iters is {warmup_iters}"
    )];
    lines.extend(note.clone());
    lines.extend(modelled.then(|| {
        "times are modelled by the virtual NPU, and have never been compared with hardware".into()
    }));
    lines.extend(table::text(&rows, user.is_some()));
    let rows = Vec::from_iter(rows.iter().map(|row| row.json(user.is_some())));
    let verified = arguments.check > 0 && wrong.is_none();
    let json = json!({"rows": rows, "modelled": modelled, "verified": verified, "note": note});
    Success { lines, json }.unless(wrong)
}

/// The back end, which serves all sizes of a sweep.
struct Machine {
    /// Held so that the devices are not closed and opened again for each size.
    _devices: Vec<Device>,
    runtime: Runtime,
    npu: Option<VirtualNpu>,
}

/// What has come of one size.
struct Measured {
    row: Row,
    wrong: Option<Failure>,
    note: Option<String>,
}

impl Machine {
    fn start(arguments: &Arguments, ranks: u32) -> Result<Self, Failure> {
        let WorkloadFlags { ref machine, symbolic, .. } = arguments.common;
        let lockstep = |config: Config| config.schedule(Schedule::Lockstep);
        let (runtime, npu) = machine.start(ranks, &[(symbolic, "--symbolic")], lockstep)?;
        let devices = (0..ranks).map(|ordinal| Device::open(&runtime, ordinal));
        Ok(Self { _devices: devices.collect::<aicpu::Result<_>>()?, runtime, npu })
    }

    fn measure(&self, arguments: &Arguments, work: &Workload) -> Result<Measured, Failure> {
        let (flags, npu) = (&arguments.common.machine, self.npu.as_ref());
        let (options, inputs) = (work.configure(flags.options()?), Inputs::generate(work, npu));
        let comms = flags.create((&self.runtime, work.ranks), &work.kernel(false), &options)?;
        let (note, bound_us) = (links_note(&comms)?, npu.and_then(|_| work.bound_us(&comms)));
        let timed = aicpu::run_ranks(comms, |comm| time(work, comm, &inputs, arguments));
        let (timings, results): (Vec<_>, Vec<_>) =
            timed.map_err(|error| work.failure(error))?.into_iter().unzip();
        let slowest = timings.into_iter().max_by(|a, b| a.time_us.total_cmp(&b.time_us));
        let verdict = (arguments.check > 0).then(|| inputs.verify(work, &results));
        let row = Row {
            bytes: reported_bytes(work),
            timing: slowest.unwrap_or_default(),
            is_right: verdict.as_ref().map(Result::is_ok),
            bound_us,
            builtin: None,
        };
        Ok(Measured { row, wrong: verdict.and_then(Result::err), note })
    }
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
    ensure!(!operation.is_routed(), "{operation} has no single size to vary; `aicpu run` times it");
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

/// Runs one rank's iterations. Returns the mean time of the timed ones, and the result.
fn time(
    work: &Workload,
    comm: &Communicator,
    inputs: &Inputs,
    arguments: &Arguments,
) -> aicpu::Result<(Timing, RankResult)> {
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
    let time_us = (device.now() - start).as_nanos() as f64 / 1000.0 / f64::from(arguments.iters);
    let timing = Timing { algorithm: work.algorithm_run(comm), time_us };
    Ok((timing, inputs.download(result, arguments.check > 0)?))
}
