//! A matrix product whose inner dimension is split over the ranks. The all-reduce of one tile of
//! rows overlaps the multiplication of the next: see `examples/kernel/src/matmul.rs`.
//!
//! The virtual NPU has no matrix unit, so the host multiplies in its place.

mod transport;

use std::ops::Range;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Mc2, Options, Result, Soc};
use example_kernel::matmul::SumTiles;

const RANKS: u32 = 4;
const TILES: u32 = 4;
/// The matrices are square.
const SIZE: usize = 64;
const TILE_ROWS: usize = SIZE / TILES as usize;

/// Computes some `rows` of A x B over a part of the `inner` dimension. Small integers keep every
/// sum exact.
fn product(rows: Range<usize>, inner: Range<usize>) -> Vec<f32> {
    let a = |row: usize, k: usize| ((row * 7 + k * 3) % 11) as f32 - 5.0;
    let b = |k: usize, column: usize| ((k * 5 + column) % 7) as f32 - 3.0;
    let cell = |row, column| inner.clone().map(|k| a(row, k) * b(k, column)).sum();
    rows.flat_map(|row| (0..SIZE).map(move |column| cell(row, column))).collect()
}

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A3, RANKS).check(true))?;
    let kernel = fixtures::example_kernel();
    let ranks = transport::create(&npu.runtime(), RANKS, &kernel, &Options::default())?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, rank) = (comm.device(), comm.rank());
        let (stream, compute) = (device.stream()?, device.stream()?);
        let (tiles, mc2) = (device.alloc::<f32>(SIZE * SIZE)?, Mc2::coarse(comm, TILES)?);

        // One launch queues all the communication, before any tile exists.
        comm.call(SumTiles { tiles: tiles.arg(), mc2: mc2.arg() })
            .collective()
            .peers((0..RANKS).filter(|&peer| peer != rank))
            .launch(&stream)?;
        let share = SIZE / RANKS as usize;
        let inner = rank as usize * share..(rank as usize + 1) * share;
        for row in (0..SIZE).step_by(TILE_ROWS) {
            let partial = device.upload(&product(row..row + TILE_ROWS, inner.clone()))?;
            compute.copy(&tiles.slice(row * SIZE..(row + TILE_ROWS) * SIZE)?, &partial)?;
            mc2.commit(&compute)?;
        }
        mc2.finish()?;
        stream.synchronize()?;
        tiles.to_vec()
    })?;
    assert!(results.iter().all(|result| *result == product(0..SIZE, 0..SIZE)));
    assert_eq!(npu.findings(), []);
    Ok(())
}
