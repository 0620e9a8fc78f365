//! Serves a virtual NPU, and gives a command the environment in which its processes find it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use aicpu::runtime::wire;
use aicpu::sim::{Schedule, VirtualNpu};
use anyhow::Context;
use serde_json::json;

use super::folder::Folder;
use super::{libraries, proofs, supervisor};
use crate::files::Output;
use crate::machine::SimFlags;
use crate::outcome::{Failure, Outcome, Success, report_findings};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many devices the virtual NPU has, on one server [default: 8]
    #[arg(long, value_name = "N", conflicts_with = "topology")]
    devices: Option<u32>,
    #[command(flatten)]
    sim: SimFlags,
    /// Check for races, and fail if there are any
    #[arg(long)]
    check: bool,
    /// Write a Chrome trace of all processes, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print the critical path and the links' use, in modelled time
    #[arg(long)]
    summary: bool,
    /// Move no data, and prove each call of an HCCL operator right for any input
    #[arg(long)]
    symbolic: bool,
    /// Run the queues in a random order that this seed makes repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments, as_json: bool) -> Outcome {
    let trace = arguments.trace.as_deref().map(Output::new).transpose()?;
    let topology = arguments.sim.topology_file();
    trace.iter().try_for_each(|trace| trace.protect_topology("--trace", topology))?;
    let config = arguments.sim.config(arguments.devices.unwrap_or(8), false);
    let config = config.schedule(arguments.seed.map_or(Schedule::Free, Schedule::Seeded));
    let traces = trace.is_some() || arguments.summary;
    let npu = VirtualNpu::new(config.check(arguments.check).trace(traces))?;
    let must_repeat = traces || arguments.symbolic || arguments.seed.is_some();
    if must_repeat {
        npu.run_in_rounds();
    }
    if arguments.symbolic {
        npu.start_proving();
    }
    let server = npu.serve()?;
    let root = Folder::new().context("cannot make a folder for the C libraries")?;

    let program = Path::new(&arguments.command[0]);
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]);
    command.envs([server.variable(), ("AICPU_TOKEN", wire::secret())]);
    if arguments.check {
        command.env("AICPU_CHECK", "1");
    }
    libraries::add(&mut command, root.path())?;
    if arguments.symbolic {
        libraries::preload_wrappers(&mut command);
    }
    if as_json {
        // Standard output must hold only our JSON object.
        command.stdout(std::io::stderr());
    }
    let ended =
        supervisor::run(command).with_context(|| format!("cannot run {}", program.display()))?;
    drop(server);

    let traced = trace.map(|file| file.write(|out| npu.write_trace(out, &[]))?.commit());
    let (findings, summary) = (npu.findings(), arguments.summary.then(|| npu.summary()));
    let status = ended.code().or(ended.signal().map(|signal| 128 + signal)).unwrap_or(1);
    let (counts, late) = (npu.statistics(), npu.late_devices());
    let json = json!({"status": status, "sqes": counts.sqes, "wqes": counts.wqes, "findings": findings, "summary": summary, "late_devices": late});
    let mut results = Success { lines: Vec::new(), json };
    let unproved = npu.proofs().and_then(|proofs| proofs::report(&proofs, &mut results));
    results.lines.extend(summary.iter().map(ToString::to_string));
    let verdict = if ended.success() {
        let traced = traced.transpose().map_err(|error| Failure::failed("output", &[], error));
        if must_repeat && !late.is_empty() {
            say!(
                "note: work began without the hosts of devices {late:?}, which had queued nothing. \
                 If they were only slow, this run's order and modelled times may not repeat."
            );
        }
        let checked = traced.and_then(|_| report_findings(&findings));
        if checked.is_err() {
            unproved.iter().for_each(Failure::mention);
        }
        checked.and(unproved.map_or(Ok(()), Err))
    } else {
        // A finding or a wrong range may explain the failure, so they are printed with it.
        unproved.iter().for_each(Failure::mention);
        findings.first().inspect(|finding| say!("checker: {finding}"));
        traced.and_then(Result::err).inspect(|error| say!("error: {error:#}"));
        Err(Failure::exited(status as u8, format!("{} ended with {ended}", program.display())))
    };
    results.unless(verdict.err())
}
