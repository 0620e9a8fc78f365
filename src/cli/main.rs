//! The `aicpu` command.
//!
//! Each subcommand has a module of its name. They share `outcome` (printing and exit status),
//! `values` (parsers of flags), `files`, `machine` (what to run on) and `workload` (what to run).

// `eprintln!` panics on a closed pipe, so use `say!` instead.
#![deny(clippy::print_stderr)]

#[macro_use]
mod outcome;

mod bench;
mod doctor;
mod entries;
mod files;
mod install;
mod launch;
mod machine;
mod new;
mod package;
mod ranktable;
mod run;
mod sources;
mod sysroot;
mod values;
mod workload;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::outcome::Failure;

/// Communication kernels for the AICPU of Ascend NPUs, and a virtual NPU to run them on.
///
/// Exit status: 0 on success, 1 if the run or check failed, 2 if the call or its input was refused.
#[derive(Parser)]
#[command(name = "aicpu", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object with a boolean `ok`, on failure too
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run one operation and verify its result
    Run(run::Arguments),
    /// Time one operation over a range of sizes, as hccl_test does
    Bench(bench::Arguments),
    /// Run a program, such as mpirun, with one virtual NPU for all of its processes
    Launch(launch::Arguments),
    /// Make a project with a kernel, its host code and a test
    New(new::Arguments),
    /// Encode and decode submission queue entries
    #[command(subcommand)]
    Sqe(entries::SqeCommand),
    /// Encode and decode UB's work-queue entries
    #[command(subcommand)]
    Wqe(entries::WqeCommand),
    /// Check rank tables
    #[command(subcommand)]
    Ranktable(ranktable::Command),
    /// Build a kernel for a device, as the archive that CANN installs
    Package(package::Arguments),
    /// Put a package into a CANN installation, or take it out
    Install(install::Arguments),
    /// Say what this machine lacks, or probe its devices step by step
    Doctor(doctor::Arguments),
    /// Write the headers and libraries that C programs are built against
    Sysroot(sysroot::Arguments),
}

fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .without_time()
        .with_target(false)
        .init();
    let wants_json = || std::env::args_os().any(|argument| argument == "--json");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && wants_json() => {
            let message = error.to_string();
            let message = message.trim_start_matches("error: ").trim_end();
            return outcome::finish(Err(Failure::refused(message)), true);
        }
        Err(error) => error.exit(),
    };
    let outcome = match cli.command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Launch(arguments) => launch::run(&arguments, cli.json),
        Command::New(arguments) => new::run(&arguments),
        Command::Sqe(command) => command.run(),
        Command::Wqe(command) => command.run(),
        Command::Ranktable(command) => ranktable::run(&command),
        Command::Package(arguments) => package::run(&arguments),
        Command::Install(arguments) => install::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Sysroot(arguments) => sysroot::run(&arguments),
    };
    outcome::finish(outcome, cli.json)
}
