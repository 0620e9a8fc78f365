//! Measures how the virtual NPU's speed scales with the number of ranks, and what its checker
//! costs.

use std::time::{Duration, Instant};

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Algorithm, Communicator, Options, ReduceOp, Result, Soc};

/// A line of `/proc/self/status`, in MiB.
fn memory(name: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("this is Linux");
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kib.expect("the kernel reports it") / 1024.0
}

fn start(ranks: u32, check: bool, options: &Options) -> Result<(VirtualNpu, Vec<Communicator>)> {
    let npu = VirtualNpu::new(Config::new(Soc::A3, ranks).check(check))?;
    Communicator::create(&npu.runtime(), ranks, &aicpu::standard_kernel(), options)
        .map(|ranks| (npu, ranks))
}

/// The mean time per entry over `calls` all-reduces of 1 KiB, after one that connects the channels.
fn time_per_sqe(ranks: u32, algorithm: Algorithm, calls: u32) -> Result<Duration> {
    let (npu, ranks) = start(ranks, false, &Options::default().algorithm(algorithm))?;
    let times = aicpu::run_ranks(ranks, |comm| {
        let (data, stream) = (comm.device().upload(&[0_f32; 256])?, comm.device().stream()?);
        let run = |calls| {
            (0..calls).try_for_each(|_| comm.all_reduce(&data, &data, ReduceOp::Sum, &stream))?;
            comm.barrier(&stream)
                .and_then(|()| stream.synchronize())
                .map(|()| (Instant::now(), npu.statistics().sqes))
        };
        Ok([run(1)?, run(calls)?])
    })?;
    // Measure from when the first rank ends its warm-up until the last rank has finished.
    let ((start, before), (end, after)) = (
        times.iter().map(|times| times[0]).min().expect("a rank"),
        times.iter().map(|times| times[1]).max().expect("a rank"),
    );
    Ok((end - start) / (after - before) as u32)
}

/// The time of each of `rounds` rounds of `calls` sends, and the resident memory after it.
fn sends(check: bool, bytes: usize, rounds: usize, calls: u32) -> Result<Vec<(Duration, f64)>> {
    let (npu, ranks) = start(2, check, &Options::default())?;
    let mut results = aicpu::run_ranks(ranks, |comm| {
        let (data, stream) = (comm.device().upload(&vec![1_u8; bytes])?, comm.device().stream()?);
        let round = |_| {
            let start = Instant::now();
            (0..calls).try_for_each(|_| {
                if comm.rank() == 0 {
                    comm.send(&data, 1, &stream)
                } else {
                    comm.recv(&data, 0, &stream)
                }
            })?;
            stream.synchronize().map(|()| (start.elapsed(), memory("VmRSS:")))
        };
        (0..rounds).map(round).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(npu.findings(), []);
    Ok(results.swap_remove(1))
}

fn main() -> Result {
    let resident = sends(true, 1024, 3, 100_000)?;
    let resident = Vec::from_iter(resident.iter().map(|round| round.1));
    println!("checker, resident MiB after each 100,000 sends: {resident:.1?}");
    let [plain, checked] = [false, true].map(|check| {
        sends(check, 64 << 20, 9, 4).map(|rounds| rounds.iter().map(|round| round.0 / 4).min())
    });
    println!(
        "64 MiB send, unchecked and checked: {:.1?} and {:.1?}",
        plain?.unwrap_or_default(),
        checked?.unwrap_or_default()
    );

    for (algorithm, calls) in
        [(Algorithm::Doubling, 50), (Algorithm::Ring, 2), (Algorithm::OneShot, 3)]
    {
        let (few, many) =
            (time_per_sqe(16, algorithm, 100 * calls)?, time_per_sqe(256, algorithm, calls)?);
        println!(
            "{algorithm}, per SQE at 16 and 256 ranks: {} and {} ns ({:.1}x); peak so far {:.0} MiB",
            few.as_nanos(),
            many.as_nanos(),
            many.div_duration_f64(few),
            memory("VmHWM:")
        );
    }
    Ok(())
}
