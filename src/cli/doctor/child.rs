//! Runs each probe in a child process, so that a hang or a crash in the vendor's libraries still
//! leaves a report.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use aicpu::runtime::Runtime;
use aicpu::sim::{Config, VirtualNpu};
use aicpu::{LinkType, LoadMode, Soc};
use anyhow::{Context, Result, bail};
use serde_json::json;
use wait_timeout::ChildExt;

use super::inject::Injection;
use super::journal::{Entry, Journal};
use super::order::{ProbeName, ProbeResult, Status};
use super::probes;
use super::rig::Skip;
use crate::machine::Backend;
use crate::outcome::{Outcome, Success};
use crate::values;

/// How long to wait for a killed process. One that is stuck in the driver may never die.
const TIME_TO_DIE: Duration = Duration::from_secs(5);
/// How much of the end of a process's output goes into the report.
const OUTPUT_BYTES: usize = 4096;

/// The flags that say how the probes run.
#[derive(clap::Args)]
pub struct ProbeFlags {
    /// Also run the probes: on real devices through CANN, or on the virtual NPU
    #[arg(long, value_enum, ignore_case = true)]
    pub backend: Option<Backend>,
    /// The virtual NPU's chip: a2, a3 or a5 [default: a3]
    #[arg(long, value_parser = values::soc, requires = "backend")]
    pub soc: Option<Soc>,
    /// The time after which a probe's process is killed
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, default_value = "180")]
    pub limit: Duration,
    /// PROBE:FAULT, to see a probe fail on the virtual NPU
    #[arg(long, hide = true, requires = "backend")]
    pub inject: Vec<Injection>,
}

/// Runs one probe in this process, which is the child, and records its verdict in `journal`.
pub fn run_here(flags: &ProbeFlags, probe: ProbeName, journal: &Path) -> Outcome {
    let journal = Journal(File::create_new(journal).context("the probe's journal")?);
    let result = start(flags, probe).and_then(|runtime| probes::run(probe, &runtime, &journal));
    journal.write(&match result {
        Ok(()) => Entry::Ended(Status::Passed, None),
        Err(error) if error.is::<Skip>() => Entry::Ended(Status::Skipped, Some(error.to_string())),
        Err(error) => Entry::Ended(Status::Failed, Some(format!("{error:#}"))),
    })?;
    Ok(Success { lines: Vec::new(), json: json!({}) })
}

fn start(flags: &ProbeFlags, probe: ProbeName) -> Result<Runtime> {
    if flags.backend == Some(Backend::Cann) {
        return Ok(Runtime::cann_with_mode(probe.load_mode())?);
    }
    if probe.load_mode() != LoadMode::Installed {
        bail!(Skip("only --backend cann has load modes".into()));
    }
    let config = Config::new(flags.soc.unwrap_or(Soc::A3), 2);
    // An A5 comes with either link, so each probe gets the one that it checks.
    let has_ub = flags.soc == Some(Soc::A5) && probe.is_about_ub();
    let npu = VirtualNpu::new(if has_ub { config.link(LinkType::Ub) } else { config })?;
    flags.inject.iter().for_each(|injection| injection.apply(probe, &npu));
    Ok(npu.runtime())
}

/// Runs one probe in a child process, and collects its result.
pub fn spawn(flags: &ProbeFlags, probe: ProbeName) -> ProbeResult {
    supervise(flags, probe).unwrap_or_else(|error| {
        ProbeResult::new(
            probe,
            Status::Failed,
            Some(format!("its process cannot be run: {error:#}")),
        )
    })
}

fn supervise(flags: &ProbeFlags, probe: ProbeName) -> Result<ProbeResult> {
    let folder = tempfile::tempdir()?;
    let (journal, output) = (folder.path().join("journal"), folder.path().join("output"));
    let printed = File::create(&output)?;
    let mut command = command(flags, probe)?;
    command.arg("--journal").arg(&journal).stdin(Stdio::null());
    let mut child = command.stdout(printed.try_clone()?).stderr(printed).spawn()?;
    let abnormal_end = match child.wait_timeout(flags.limit)? {
        Some(status) => (!status.success()).then(|| format!("its process ended with {status}")),
        None => {
            child.kill()?;
            child.wait_timeout(TIME_TO_DIE)?;
            Some(format!("it did not end within {:?}, and was killed", flags.limit))
        }
    };

    let mut result = ProbeResult::new(probe, Status::Failed, Some("it gave no verdict".into()));
    let mut verdict = None;
    // A process that died early leaves no journal, or half a line.
    let entries = fs::read(&journal).unwrap_or_default();
    for entry in serde_json::Deserializer::from_slice(&entries).into_iter().map_while(Result::ok) {
        match entry {
            Entry::Observed(key, value) => drop(result.observed.insert(key, value)),
            Entry::Ended(status, reason) => verdict = Some((status, reason)),
        }
    }
    match (abnormal_end, verdict) {
        (Some(abnormal_end), Some((_, Some(why)))) => {
            result.reason = Some(format!("{why}; {abnormal_end}"))
        }
        (Some(abnormal_end), _) => result.reason = Some(abnormal_end),
        (None, Some(verdict)) => (result.status, result.reason) = verdict,
        (None, None) => {}
    }
    let printed = fs::read(&output)?;
    let end = &printed[printed.len().saturating_sub(OUTPUT_BYTES)..];
    result.output = String::from_utf8_lossy(end).trim().into();
    Ok(result)
}

fn command(flags: &ProbeFlags, probe: ProbeName) -> Result<Command> {
    // Under an emulator, a program can start itself only through that emulator.
    let runner = std::env::var("AICPU_TEST_RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().map(Into::into).chain([std::env::current_exe()?]);
    let mut command = Command::new(words.next().expect("this program is among them"));
    let backend = if flags.backend == Some(Backend::Cann) { "cann" } else { "sim" };
    command.args(words).args(["doctor", "--backend", backend, "--child", &probe.to_string()]);
    // Starting HCCP can break only a later communicator of HCCL's in the same process, and no probe
    // makes one. The other probes never start it, so that a fault in it does not fail them.
    if !probe.is_about_ub() {
        command.env("AICPU_NATIVE_UB", "0");
    } else if std::env::var_os("AICPU_NATIVE_UB").is_none_or(|value| value.is_empty()) {
        command.env("AICPU_NATIVE_UB", "1");
    }
    command.args(flags.soc.map(|soc| format!("--soc={soc:?}")));
    command.args(flags.inject.iter().map(|injection| format!("--inject={}", injection.text)));
    Ok(command)
}
