//! A matrix product whose inner dimension is split over the ranks. A compute task stands in for the
//! Ascend C kernel: it multiplies one tile of rows while the MC2 server sums the tile before.

mod transport;

use std::ops::Range;
use std::time::Duration;

use aicpu::sim::{Config, Overlap, Schedule, VirtualNpu};
use aicpu::{Buffer, Core, Mc2Client, Mc2Context, Options, ReduceOp, Result, Soc};

const RANKS: usize = 4;
const ROWS: usize = 2048;
const COLUMNS: usize = 512;
const INNER: usize = 32;
/// The virtual NPU has no model of a matrix unit, so this is an assumption.
const TIME_PER_ROW: Duration = Duration::from_nanos(100);

/// Computes some `rows` of A x B over a part of the `inner` dimension. Small integers keep every
/// sum exact.
fn product(rows: Range<usize>, inner: Range<usize>) -> Vec<f32> {
    let a = |row: usize, k: usize| ((row * 7 + k * 3) % 11) as f32 - 5.0;
    let b = |k: usize, column: usize| ((k * 5 + column) % 7) as f32 - 3.0;
    let cell = |row, column| inner.clone().map(|k| a(row, k) * b(k, column)).sum();
    rows.flat_map(|row| (0..COLUMNS).map(move |column| cell(row, column))).collect()
}

/// The compute kernel of `rank`.
fn kernel(
    core: &Core,
    context: &Mc2Context,
    (rank, tiles): (usize, u8),
    c: &Buffer<f32>,
) -> Result {
    let mut client = Mc2Client::new(core, context);
    let sum = client.all_reduce(c, c, ReduceOp::Sum, tiles)?;
    let (tile_rows, share) = (ROWS / usize::from(tiles), INNER / RANKS);
    for row in (0..ROWS).step_by(tile_rows) {
        let partial = product(row..row + tile_rows, rank * share..(rank + 1) * share);
        core.spend(TIME_PER_ROW * tile_rows as u32)?;
        core.write(&c.slice(row * COLUMNS..(row + tile_rows) * COLUMNS)?, &partial)?;
        client.commit(sum)?;
    }
    client.finalize()
}

/// Multiplies in so many `tiles`. It returns the modelled time, and the overlap on rank 0.
fn multiply(tiles: u8) -> Result<(Duration, Overlap)> {
    let config = Config::new(Soc::A3, RANKS as u32).schedule(Schedule::Lockstep);
    let npu = VirtualNpu::new(config.check(true).trace(true))?;
    let (runtime, options) = (npu.runtime(), Options::default());
    let ranks = transport::create(&runtime, RANKS as u32, &aicpu::standard_kernel(), &options)?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, rank, stream) = (comm.device(), comm.rank() as usize, comm.device().stream()?);
        let (context, c) = (comm.mc2_context(0)?, device.alloc(ROWS * COLUMNS)?);
        let own = c.clone();
        let code = move |core: &Core| kernel(core, &context, (rank, tiles), &own);
        let start = device.now();
        comm.mc2_server().buffer(&c).beside(&stream, || stream.compute("matmul", code))?;
        stream.synchronize()?;
        Ok((device.now() - start, c.to_vec()?))
    })?;
    let whole = product(0..ROWS, 0..INNER);
    assert!(results.iter().all(|(_, c)| *c == whole));
    assert_eq!(npu.findings(), []);
    Ok((results[0].0, npu.summary().overlap.remove(0)))
}

fn main() -> Result {
    let mut times = Vec::new();
    for tiles in [1, 4] {
        let (time, Overlap { communication_us, hidden_us, .. }) = multiply(tiles)?;
        println!(
            "tiles: {tiles}; {time:.0?} of modelled time; the computation hid {hidden_us:.0} of \
             {communication_us:.0} us of communication"
        );
        times.push(time);
    }
    println!("overlap makes it {:.2} times as fast", times[0].div_duration_f64(times[1]));
    assert!(times[1] < times[0]);
    Ok(())
}
