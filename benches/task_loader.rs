//! Times a staged all-to-all that the task loader's workers issue, against one that a single thread
//! issues.

use std::time::{Duration, Instant};

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Communicator, Options, Result, Soc, StagedAllToAll};

const RANKS: u32 = 8;
const ROUNDS: usize = 41;

/// The median time of a round on rank 0.
fn round_time(slices: usize, parallel: bool) -> Result<Duration> {
    let npu = VirtualNpu::new(Config::new(Soc::A2, RANKS))?;
    let ranks = Communicator::create(
        &npu.runtime(),
        RANKS,
        &aicpu::standard_kernel(),
        &Options::default().staging_bytes(7 * 64),
    )?;
    let mut times = aicpu::run_ranks(ranks, |comm| {
        let (len, stream) = (RANKS as usize * slices * 64, comm.device().stream()?);
        let (input, output) = (comm.device().upload(&vec![0_u8; len])?, comm.device().alloc(len)?);
        let mut all_to_all = StagedAllToAll::new(comm, &stream)?;
        let round = |_| {
            let start = Instant::now();
            if parallel {
                all_to_all.run(&input, &output)
            } else {
                all_to_all.run_serially(&input, &output)
            }?;
            stream.synchronize().map(|()| start.elapsed())
        };
        (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()
    })?;
    times[0].sort();
    Ok(times[0][ROUNDS / 2])
}

fn main() -> Result {
    println!(
        "{RANKS} ranks on the virtual NPU, until all tasks have run\n{:>16}{:>14}{:>14}",
        "tasks per rank", "one thread", "8 workers"
    );
    for slices in [1, 30, 300] {
        let [serial, parallel] = [false, true].map(|parallel| round_time(slices, parallel));
        println!("{:>16}{:>14.2?}{:>14.2?}", 7 * (6 * slices + 4) + 1, serial?, parallel?);
    }
    Ok(())
}
