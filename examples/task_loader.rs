//! An all-to-all that the host issues from one OS thread per stream.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Options, Result, Soc, StagedAllToAll};

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A2, 4).check(true))?;
    let ranks =
        transport::create(&npu.runtime(), 4, &aicpu::standard_kernel(), &Options::default())?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (input, output) =
            (device.upload(&[0, 1, 2, 3].map(|to| 10 * comm.rank() + to))?, device.alloc(4)?);
        let mut all_to_all = StagedAllToAll::new(comm, &stream)?;
        all_to_all.loader().set_profiler(|workers| {
            println!("rank {} issues from OS threads {workers:?}", comm.rank());
            Ok(())
        });
        all_to_all.run(&input, &output)?;
        stream.synchronize()?;
        output.to_vec()
    })?;
    assert_eq!(results[2], [2, 12, 22, 32]);
    assert_eq!(npu.findings(), []);
    Ok(())
}
