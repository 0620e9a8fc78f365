//! The MC2 all-to-all. A second stream stands in for the compute kernel that produces its blocks.

use std::time::Duration;

use aicpu::{Buffer, Communicator, Mc2, Result, Stream};

use crate::values::with_element;
use crate::workload::Workload;

/// The time that producing a group of blocks takes. It is far longer than a turn takes to start, so
/// an operation that ignored the commits would send junk.
const COMPUTE_TIME: Duration = Duration::from_micros(200);

/// Runs this rank's part, and returns its result. With `commits` false, it never commits.
///
/// Each block is copied into the operation's input just before its commit, and out of the output
/// just after its turn has finished. So the result is right only if the pacing is right.
pub fn run(
    work: &Workload,
    comm: &Communicator,
    source: &Buffer<u8>,
    stream: &Stream,
    commits: bool,
    once_queued: impl FnOnce(),
) -> Result<Buffer<u8>> {
    let (device, rank, ranks) = (comm.device(), comm.rank() as usize, comm.ranks() as usize);
    let junk = || match work.symbolic {
        true => device.alloc(source.len()),
        false => device.upload(&vec![0xEE_u8; source.len()]),
    };
    let (input, output, result) = (junk()?, junk()?, device.alloc(source.len())?);
    let (compute, mc2) = (device.stream()?, Mc2::fine(comm, work.repeats, work.step_size)?);
    with_element!(work.data_type, T => mc2.all_to_all::<T>(&input.cast()?, &output.cast()?, stream))?;
    once_queued();
    if !commits {
        return stream.synchronize().map(|()| result);
    }

    let (turns, step_size) = (work.repeats as usize * ranks, work.step_size as usize);
    let block = source.len() / turns;
    let copy_group = |to: &Buffer<u8>,
                      from: &Buffer<u8>,
                      first_turn: usize,
                      peer_in_step: &dyn Fn(usize) -> usize| {
        (first_turn..first_turn + step_size).try_for_each(|turn| {
            let start = (turn - turn % ranks + peer_in_step(turn % ranks)) * block;
            compute.copy(&to.slice(start..start + block)?, &from.slice(start..start + block)?)
        })
    };
    // One group is consumed while the next one travels.
    for turn in (0..=turns).step_by(step_size) {
        if turn < turns {
            device.sleep(COMPUTE_TIME);
            copy_group(&input, source, turn, &|step| (rank + step) % ranks)?;
            mc2.commit(&compute)?;
        }
        if turn > 0 {
            mc2.wait()?;
            copy_group(&result, &output, turn - step_size, &|step| (rank + ranks - step) % ranks)?;
        }
    }
    mc2.finish()?;
    compute.synchronize().map(|()| result)
}
