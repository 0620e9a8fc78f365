//! The project's measurements: `cargo xtask --help`.

#[allow(unsafe_code)]
mod bench_rig;
mod cost;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Count the kernel's instructions with callgrind, and fail if one is over its limit
    Cost {
        #[arg(long)]
        json: bool,
    },
    /// Run one workload; `cost` calls this under callgrind
    #[command(hide = true)]
    Workload { name: String, subject: String },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Cost { json } => cost::report(json),
        Task::Workload { name, subject } => cost::run_workload(&name, &subject),
    }
}
