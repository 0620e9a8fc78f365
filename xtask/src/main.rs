//! The project's measurements and checks: `cargo xtask --help`.

#[allow(unsafe_code)]
mod bench_rig;
mod callgrind;
mod cost;
mod hosted_cost;
mod layers;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Count the kernel's instructions with callgrind, and fail if one is over its limit
    Cost {
        #[arg(long)]
        json: bool,
    },
    /// Check that imports point one way, between our crates and in every folder
    Layers,
    /// Time the virtual NPU beside Open MPI and memcpy
    Peers {
        /// Also draw the figures into this SVG file
        #[arg(long)]
        plot: Option<std::path::PathBuf>,
    },
    /// Call one of HCCL's primitives in a loop; `cost` calls this under callgrind
    #[command(hide = true)]
    Primitive { kind: u32, subject: String },
    /// Run one workload; `cost` calls this under callgrind
    #[command(hide = true)]
    Workload { name: String, subject: String },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Cost { json } => cost::report(json),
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
