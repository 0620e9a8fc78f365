//! Times the virtual NPU, with its checker off, beside Open MPI and `memcpy` in one run. The
//! figures show how quickly tests run, and say nothing about an Ascend device.

#[path = "../plot/mod.rs"]
mod plot;

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Communicator, Element, Options, Protocol, ReduceOp, Soc, TransferOptions, bf16, f16};
use anyhow::{Context, Result, ensure};

/// The number of batches of calls. The first is a warm-up.
const BATCHES: usize = 8;
const MIB: usize = 1 << 20;
const CHART: plot::Chart = plot::Chart {
    title: "Virtual NPU against Open MPI (right of 1x is faster)",
    series: ["op-base", "offload"],
    powers: -7.5..2.9,
    ticks: &[(1.0 / 64.0, "1/64"), (1.0 / 16.0, "1/16"), (0.25, "1/4"), (1.0, "1x"), (4.0, "4x")],
};

#[derive(Clone, Copy)]
struct Work {
    sending: bool,
    ranks: u32,
    bytes: usize,
}

impl Work {
    fn calls(self) -> u32 {
        (64 * MIB / self.bytes / self.ranks as usize).clamp(2, 500) as u32
    }

    fn name(self) -> String {
        let size = if self.bytes < MIB {
            format!("{} KiB", self.bytes >> 10)
        } else {
            format!("{} MiB", self.bytes / MIB)
        };
        if self.sending {
            format!("send {size}")
        } else {
            format!("all-reduce {size}, {} ranks", self.ranks)
        }
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times[1..].sort();
    times[BATCHES / 2]
}

/// Times `work` on the virtual NPU. It synchronizes after each call, since MPI's calls block too.
fn virtual_npu<T: Element + From<u8> + PartialEq>(work: Work, offload: bool) -> Result<Duration> {
    let npu = VirtualNpu::new(Config::new(Soc::A3, work.ranks))?;
    let ranks = Communicator::create(
        &npu.runtime(),
        work.ranks,
        &aicpu::standard_kernel(),
        &Options::default().offload(offload),
    )?;
    let mut times = aicpu::run_ranks(ranks, |comm| {
        let (count, stream) = (work.bytes / size_of::<T>(), comm.device().stream()?);
        let (input, output) =
            (comm.device().upload(&vec![T::from(1); count])?, comm.device().alloc(count)?);
        let transfer = TransferOptions::default().protocol(if offload {
            Protocol::Offload
        } else {
            Protocol::OpBase
        });
        let call = || match (work.sending, comm.rank()) {
            (false, _) => comm.all_reduce(&input, &output, ReduceOp::Sum, &stream),
            (true, 0) => comm.send_with(&input, 1, transfer, &stream),
            (true, _) => comm.recv_with(&output, 0, transfer, &stream),
        };
        let barrier = || comm.barrier(&stream).and_then(|()| stream.synchronize());
        let batch = |_| {
            let start = barrier().map(|()| Instant::now())?;
            (0..work.calls()).try_for_each(|_| call().and_then(|()| stream.synchronize()))?;
            barrier().map(|()| start.elapsed() / work.calls())
        };
        let times = (0..BATCHES).map(batch).collect::<aicpu::Result<Vec<_>>>()?;
        let expected = T::from(if work.sending { 1 } else { work.ranks as u8 });
        ensure!(
            comm.rank() != 1 || output.to_vec()?.iter().all(|&value| value == expected),
            "a wrong result"
        );
        Ok(times)
    })?;
    Ok(median(times.swap_remove(0)))
}

fn open_mpi(program: &Path, work: Work) -> Result<Duration> {
    let mut mpirun = Command::new("mpirun");
    mpirun.args([
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
        &work.ranks.to_string(),
    ]);
    mpirun.arg(program).arg(if work.sending { "send" } else { "allreduce" });
    mpirun.args([work.bytes, work.calls() as usize, BATCHES].map(|number| number.to_string()));
    mpirun.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    // Otherwise each call would fault its temporary buffers in again.
    mpirun.envs([("MALLOC_MMAP_MAX_", "0"), ("MALLOC_TRIM_THRESHOLD_", "4000000000")]);
    let output = mpirun.output()?;
    ensure!(output.status.success(), "mpirun failed: {}", String::from_utf8_lossy(&output.stderr));
    let times = String::from_utf8(output.stdout)?
        .lines()
        .map(|line| Ok(Duration::from_secs_f64(line.parse()?)))
        .collect::<Result<_>>()?;
    Ok(median(times))
}

fn memcpy(work: Work) -> Duration {
    let (source, mut destination) = (vec![1_u8; work.bytes], vec![0; work.bytes]);
    let mut batch = || {
        let start = Instant::now();
        (0..work.calls())
            .for_each(|_| black_box(&mut destination).copy_from_slice(black_box(&source)));
        start.elapsed() / work.calls()
    };
    median((0..BATCHES).map(|_| batch()).collect())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("mpi");
    let compiled = Command::new("mpicc")
        .args(["-O2", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/mpi.c"), "-o"])
        .arg(&program)
        .status();
    ensure!(
        compiled.context("no mpicc: on Debian, install openmpi-bin and libopenmpi-dev")?.success(),
        "mpi.c does not compile"
    );

    let sends = [MIB, 64 * MIB].map(|bytes| Work { sending: true, ranks: 2, bytes });
    let reductions = [2, 8]
        .into_iter()
        .flat_map(|ranks| [1024, MIB, 64 * MIB].map(|bytes| Work { sending: false, ranks, bytes }));
    println!(
        "{:<32}{:>11}{:>11}{:>11}{:>11}",
        "time per call, f32", "op-base", "offload", "Open MPI", "memcpy"
    );
    let mut rows = Vec::new();
    for work in sends.into_iter().chain(reductions) {
        let times = [
            virtual_npu::<f32>(work, false)?,
            virtual_npu::<f32>(work, true)?,
            open_mpi(&program, work)?,
        ];
        let copy = if work.sending { format!("{:.1?}", memcpy(work)) } else { String::new() };
        println!(
            "{:<32}{:>11.1?}{:>11.1?}{:>11.1?}{copy:>11}",
            work.name(),
            times[0],
            times[1],
            times[2]
        );
        rows.push((work.name(), [0, 1].map(|ours| times[2].div_duration_f64(times[ours]))));
    }
    let large = Work { sending: false, ranks: 2, bytes: 64 * MIB };
    println!(
        "{:<32}{:>11.1?}{:>11.1?}",
        "f16, 64 MiB, 2 ranks",
        virtual_npu::<f16>(large, false)?,
        virtual_npu::<f16>(large, true)?
    );
    println!(
        "{:<32}{:>11.1?}{:>11.1?}",
        "bf16, 64 MiB, 2 ranks",
        virtual_npu::<bf16>(large, false)?,
        virtual_npu::<bf16>(large, true)?
    );
    Ok(std::env::var_os("PEERS_PLOT")
        .map_or(Ok(()), |path| std::fs::write(path, CHART.svg(&rows)))?)
}
