//! Runs one rank, with the faults that `--inject` asks for. The diagnosis is not told about them,
//! and has to find them as it would real ones.

use std::str::FromStr;
use std::time::Duration;

use aicpu::sim::VirtualNpu;
use aicpu::{Communicator, DataType, Options, ReduceOp};
use anyhow::ensure;

use super::mc2;
use crate::values;
use crate::workload::{Inputs, Operation, RankResult, Workload};

/// How long a rank runs before an injected crash. It is long enough for its first tasks to run.
const CRASH_AFTER: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Injection {
    Absent(u32),
    Late(u32, Duration),
    Crash(u32),
    Link(u32, u32),
    NoCommit(u32),
    Mismatch(u32, Field),
}

/// An argument on which one rank can be made to disagree with the others.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Dtype,
    Count,
    Op,
    Root,
}

impl Field {
    fn applies_to(self, operation: Operation) -> bool {
        match self {
            Self::Dtype => operation != Operation::Barrier,
            Self::Count => operation != Operation::Barrier && !operation.is_routed(),
            Self::Op => operation.reduces(),
            Self::Root => operation.has_root(),
        }
    }

    /// Gives this argument of `work` another value.
    fn change(self, work: &mut Workload) {
        match self {
            Self::Dtype => work.data_type = same_size_type(work.data_type),
            Self::Count => work.bytes += work.unit(),
            Self::Op if work.op == ReduceOp::Max => work.op = ReduceOp::Min,
            Self::Op => work.op = ReduceOp::Max,
            Self::Root => work.root = (work.root + 1) % work.ranks,
        }
    }
}

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rank = |text: &str| text.parse().map_err(|_| format!("{text:?} is not a rank"));
        Ok(match Vec::from_iter(text.to_ascii_lowercase().split(':'))[..] {
            ["absent", who] => Self::Absent(rank(who)?),
            ["late", who, seconds] => Self::Late(rank(who)?, values::seconds(seconds)?),
            ["crash", who] => Self::Crash(rank(who)?),
            ["link", pair] => pair.split_once('-').ok_or("a link is A-B".into()).and_then(|(a, b)| Ok::<_, String>(Self::Link(rank(a)?, rank(b)?)))?,
            ["no-commit", who] => Self::NoCommit(rank(who)?),
            ["mismatch", who, "dtype"] => Self::Mismatch(rank(who)?, Field::Dtype),
            ["mismatch", who, "count"] => Self::Mismatch(rank(who)?, Field::Count),
            ["mismatch", who, "op"] => Self::Mismatch(rank(who)?, Field::Op),
            ["mismatch", who, "root"] => Self::Mismatch(rank(who)?, Field::Root),
            _ => return Err("expected absent:R, late:R:SECONDS, crash:R, link:A-B, no-commit:R or mismatch:R:dtype|count|op|root".into()),
        })
    }
}

impl Injection {
    /// Refuses a fault that could have no effect on `work`.
    pub fn check(self, work: &Workload) -> anyhow::Result<()> {
        let operation = work.operation;
        let highest = match self {
            Self::Link(a, b) => {
                ensure!(a != b, "a link joins two different ranks");
                a.max(b)
            }
            Self::NoCommit(rank) => {
                ensure!(operation == Operation::Mc2, "only mc2 has commits");
                rank
            }
            Self::Mismatch(rank, field) => {
                let possible = work.ranks > 1 && field.applies_to(operation);
                ensure!(possible, "this {operation} has no such field for ranks to disagree on");
                rank
            }
            Self::Absent(rank) => {
                ensure!(work.ranks > 1, "with one rank, nobody would notice");
                rank
            }
            Self::Late(rank, _) | Self::Crash(rank) => rank,
        };
        ensure!(highest < work.participants(), "rank {highest} takes no part in this {operation}");
        Ok(())
    }
}

pub fn break_links(faults: &[Injection], npu: &VirtualNpu) {
    for fault in faults {
        if let Injection::Link(a, b) = *fault {
            npu.break_link(a, b);
        }
    }
}

/// Runs this rank's part of `work`. The result is empty for a rank that has none.
pub fn run_rank(
    faults: &[Injection],
    work: &Workload,
    comm: &Communicator,
    inputs: &Inputs,
    options: &Options,
) -> aicpu::Result<RankResult> {
    let (rank, device) = (comm.rank(), comm.device());
    let mut work = work.clone();
    for fault in faults {
        match *fault {
            Injection::Absent(who) if who == rank => return stay_absent(comm, options),
            Injection::Late(who, by) if who == rank => device.sleep(by),
            Injection::Mismatch(who, field) if who == rank => field.change(&mut work),
            _ => {}
        }
    }
    let stream = device.stream()?;
    let source = inputs.upload(&work, comm)?;
    let crash = || {
        if faults.contains(&Injection::Crash(rank)) {
            device.sleep(CRASH_AFTER);
            comm.abort("--inject crash");
        }
    };
    let result = if work.operation == Operation::Mc2 {
        mc2::run(
            &work,
            comm,
            &source,
            &stream,
            !faults.contains(&Injection::NoCommit(rank)),
            crash,
        )?
    } else {
        let result = work.result_buffer(comm, &source)?;
        work.queue(comm, &source, &result, &stream)?;
        crash();
        result
    };
    stream.synchronize()?;
    comm.status()?;
    inputs.download(result, work.has_result(rank))
}

/// Keeps the communicator open but calls no operation, until the other ranks have timed out.
fn stay_absent(comm: &Communicator, options: &Options) -> aicpu::Result<RankResult> {
    let timeout = options.notify_timeout().duration();
    // The margin covers the interval between the other ranks' polls, which grows as they wait.
    let limit = timeout.map(|timeout| timeout + timeout / 4 + Duration::from_secs(60));
    let mut waited = Duration::ZERO;
    while Some(waited) < limit {
        comm.status()?;
        let interval = (waited / 32).max(Duration::from_secs(1));
        comm.device().sleep(interval);
        waited += interval;
    }
    Ok(RankResult::default())
}

/// Another type of the same size, so that the byte counts still agree.
fn same_size_type(data_type: DataType) -> DataType {
    let same_size =
        DataType::ALL.iter().find(|other| **other != data_type && other.size() == data_type.size());
    *same_size.expect("every size has two types")
}
