//! The project's measurements and checks: `cargo xtask --help`.

#[allow(unsafe_code)]
mod bench_rig;
mod callgrind;
mod cost;
mod counter;
mod device_driven;
mod hosted_cost;
mod layers;
mod qemu;

use clap::{Parser, Subcommand};

use counter::Counter;

#[derive(Parser)]
struct Options {
    /// After the task, print the address of this function; `cost` asks for it under qemu
    #[arg(long, hide = true)]
    locate: Option<String>,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Count the kernel's instructions with callgrind, and fail if one is over its limit
    Cost {
        #[arg(long)]
        json: bool,
        /// Count the instructions of an aarch64 build, under qemu
        #[arg(long)]
        aarch64: bool,
    },
    /// Check that imports point one way, between our crates and in every folder
    Layers,
    /// Time the virtual NPU beside Open MPI and memcpy
    Peers {
        /// Also draw the figures into this SVG file
        #[arg(long)]
        plot: Option<std::path::PathBuf>,
    },
    /// Call one of HCCL's primitives in a loop; `cost` counts its instructions
    #[command(hide = true)]
    Primitive { kind: u32, subject: String },
    /// Run one workload; `cost` counts its instructions
    #[command(hide = true)]
    Workload { name: String, subject: String },
}

fn main() -> anyhow::Result<()> {
    let Options { locate, task } = Options::parse();
    run(task)?;
    if let Some(function) = locate {
        println!("{}", bench_rig::address_of(&function)?);
    }
    Ok(())
}

fn run(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Cost { json, aarch64: false } => cost::report(&Counter::Callgrind, json),
        Task::Cost { json, .. } => cost::report(&Counter::Qemu(qemu::Program::build()?), json),
        Task::Layers => layers::check(env!("CARGO_MANIFEST_DIR").as_ref()),
        Task::Peers { plot } => {
            // The benchmark needs an optimised build, and this program is not one.
            let mut cargo = std::process::Command::new(env!("CARGO"));
            cargo.args(["bench", "--quiet", "--package", "aicpu", "--bench", "peers"]);
            cargo.envs(plot.map(std::path::absolute).transpose()?.map(|path| ("PEERS_PLOT", path)));
            anyhow::ensure!(cargo.status()?.success(), "the benchmark failed");
            Ok(())
        }
        Task::Primitive { kind, subject } => hosted_cost::run_workload(kind, &subject),
        Task::Workload { name, subject } => cost::run_workload(&name, &subject),
    }
}
