//! Runs the built-in all-reduce on each tile as soon as a compute kernel has produced it.

use aicpu_kernel::ops::Collectives;
use aicpu_kernel::{Algorithm, Buffer, Launch, Mc2, ReduceOp, Result};

aicpu_kernel::entry! {
    /// Sums each tile over the ranks once it has been committed.
    pub struct SumTiles<'a> {
        /// One equal tile for each repeat.
        pub tiles: Buffer<'a, f32>,
        /// The MC2 counters, with one step for each repeat.
        pub mc2: Mc2<'a>,
    } => sum_tiles
}

fn sum_tiles(launch: &Launch, args: &SumTiles) -> Result {
    let (mut turns, collectives) = (args.mc2.handler(launch.main())?, Collectives::new(launch));
    let (tiles, sum) = (args.tiles.bytes(), (args.tiles.data_type(), ReduceOp::Sum));
    let tile_bytes = tiles.len() / u64::from(args.mc2.pacing().repeats);
    for (repeat, tile) in (1..).zip(tiles.chunks(tile_bytes)) {
        turns.start_repeat(repeat)?;
        turns.wait(0)?;
        collectives.all_reduce(tile, tile, sum, Algorithm::TwoShot)?;
        turns.write()?;
    }
    Ok(())
}
