//! Computes a prefix sum over the ranks with a custom operator that uses the low-level primitives.
//! Its kernel is `examples/kernel/src/primitives.rs`.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Options, Result, Soc};
use example_kernel::primitives::PrefixSum;

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A5, 4).check(true))?;
    let ranks =
        transport::create(&npu.runtime(), 4, &fixtures::example_kernel(), &Options::default())?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (data, stream) =
            (comm.device().upload(&[comm.rank() as i32 + 1])?, comm.device().stream()?);
        let neighbours = (0..comm.ranks()).filter(|peer| peer.abs_diff(comm.rank()) == 1);
        comm.call(PrefixSum { data: data.arg() }).collective().peers(neighbours).launch(&stream)?;
        stream.synchronize()?;
        data.to_vec()
    })?;
    assert_eq!((results.concat(), npu.findings()), (vec![1, 3, 6, 10], Vec::new()));
    Ok(())
}
