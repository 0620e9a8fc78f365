//! Overlaps computation with an all-reduce, one tile at a time (MC2). A second stream stands in for
//! the compute kernel, and commits each tile when it is ready.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Mc2, Options, ReduceOp, Result, Soc};

const TILES: u32 = 3;
const TILE: usize = 256;

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A3, 4).check(true))?;
    let ranks =
        transport::create(&npu.runtime(), 4, &aicpu::standard_kernel(), &Options::default())?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, stream, compute) =
            (comm.device(), comm.device().stream()?, comm.device().stream()?);
        let tiles = (0..TILES).map(|_| device.alloc::<f32>(TILE)).collect::<Result<Vec<_>>>()?;

        // All the communication is queued before any input exists.
        let mc2 = Mc2::coarse(comm, TILES)?;
        mc2.around(&stream, |repeat| {
            comm.all_reduce(
                &tiles[repeat as usize],
                &tiles[repeat as usize],
                ReduceOp::Sum,
                &stream,
            )
        })?;
        for (number, tile) in tiles.iter().enumerate() {
            compute.copy(tile, &device.upload(&[number as f32; TILE])?)?;
            mc2.commit(&compute)?;
        }
        let sums = tiles
            .iter()
            .map(|tile| mc2.wait().and_then(|()| tile.to_vec()).map(|sum| sum[0]))
            .collect::<Result<Vec<_>>>()?;
        mc2.finish()?;
        stream.synchronize().map(|()| sums)
    })?;
    assert_eq!((&results[0][..], npu.findings()), (&[0.0, 4.0, 8.0][..], Vec::new()));
    Ok(())
}
