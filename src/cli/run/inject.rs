//! One rank's run, with the faults that `--inject` asks for. The diagnosis is told nothing of them.

use std::str::FromStr;
use std::time::Duration;

use aicpu::sim::VirtualNpu;
use aicpu::{Communicator, DataType, Options};
use anyhow::ensure;

use super::{Held, Inputs, Job, Operation, mc2};
use crate::values;

/// Long enough for the first tasks to run.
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

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Dtype,
    Count,
    Op,
    Root,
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
    /// Refuses a fault that could have no effect on `job`.
    pub fn check(self, job: &Job) -> anyhow::Result<()> {
        let highest = match self {
            Self::Link(a, b) => {
                ensure!(a != b, "a link joins two different ranks");
                a.max(b)
            }
            Self::NoCommit(rank) => {
                ensure!(job.operation == Operation::Mc2, "only mc2 has commits");
                rank
            }
            Self::Mismatch(rank, field) => {
                ensure!(
                    job.ranks > 1 && job.has_field(field),
                    "this {} has no such field for ranks to disagree on",
                    job.operation
                );
                rank
            }
            Self::Absent(rank) => {
                ensure!(job.ranks > 1, "with one rank, nobody would notice");
                rank
            }
            Self::Late(rank, _) | Self::Crash(rank) => rank,
        };
        ensure!(
            highest < job.participants(),
            "rank {highest} takes no part in this {}",
            job.operation
        );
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

/// Gives the rank's result, empty if it has none.
pub fn run_rank(
    faults: &[Injection],
    job: &Job,
    comm: &Communicator,
    inputs: &Inputs,
    options: &Options,
) -> aicpu::Result<Held> {
    let (rank, device) = (comm.rank(), comm.device());
    let mut job = job.clone();
    for fault in faults {
        match *fault {
            Injection::Absent(who) if who == rank => return stay_away(comm, options),
            Injection::Late(who, by) if who == rank => device.sleep(by),
            Injection::Mismatch(who, field) if who == rank => job.change(field),
            _ => {}
        }
    }
    let stream = device.stream()?;
    let source = inputs.put(&job, comm)?;
    let crash = || {
        if faults.contains(&Injection::Crash(rank)) {
            device.sleep(CRASH_AFTER);
            comm.abort("--inject crash");
        }
    };
    let result = if job.operation == Operation::Mc2 {
        mc2::run(&job, comm, &source, &stream, !faults.contains(&Injection::NoCommit(rank)), crash)?
    } else {
        let result = job.result_buffer(comm, &source)?;
        job.queue(comm, &source, &result, &stream)?;
        crash();
        result
    };
    stream.synchronize()?;
    comm.status()?;
    inputs.take(result, job.has_result(rank))
}

/// Keeps the communicator open, and silent, until the others have given up.
fn stay_away(comm: &Communicator, options: &Options) -> aicpu::Result<Held> {
    let until =
        comm.device().now() + options.notify_timeout().extended(60).duration().unwrap_or_default();
    while comm.device().now() < until {
        comm.status()?;
        comm.device().sleep(Duration::from_secs(1));
    }
    Ok(Held::default())
}

/// Another type of the same size, so that the byte counts still agree.
pub fn lookalike(data_type: DataType) -> DataType {
    let same_size =
        DataType::ALL.iter().find(|other| **other != data_type && other.size() == data_type.size());
    *same_size.expect("every size has two types")
}
