//! Runs a custom ring all-gather, whose kernel is `examples/kernel/src/ring_all_gather.rs`.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Options, Result, Soc};
use example_kernel::ring_all_gather::RingAllGather;

const RANKS: u32 = 8;
const BLOCK: usize = 3000;

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A5, RANKS).check(true))?;
    let options = Options::default().staging_bytes(4096);
    let ranks = transport::create(&npu.runtime(), RANKS, &fixtures::example_kernel(), &options)?;
    let whole = Vec::from_iter(0..RANKS as i32 * BLOCK as i32);
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
        let input = device.upload(&whole[rank as usize * BLOCK..][..BLOCK])?;
        let output = device.alloc(whole.len())?;
        comm.call(RingAllGather { input: input.arg(), output: output.arg() })
            .collective()
            .peers([(rank + 1) % RANKS, (rank + RANKS - 1) % RANKS])
            .launch(&stream)?;
        stream.synchronize()?;
        output.to_vec()
    })?;
    assert!(results.iter().all(|result| *result == whole));
    assert_eq!(npu.findings(), []);
    Ok(())
}
