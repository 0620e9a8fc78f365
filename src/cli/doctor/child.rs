//! Each probe has a process of its own, so that a hang or a crash in the vendor's libraries still
//! leaves a report. It writes to a file as it goes, since those libraries print where they like.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use aicpu::runtime::Runtime;
use aicpu::sim::{Config, VirtualNpu};
use aicpu::{LoadMode, Soc};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wait_timeout::ChildExt;

use super::ladder::{Finding, Rung, Status};
use super::{Arguments, probes};
use crate::machine::Backend;
use crate::outcome::{Outcome, Success};

/// A process that is stuck in the driver may never die.
const TIME_TO_DIE: Duration = Duration::from_secs(5);
const OUTPUT_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
enum Entry {
    Observed(String, Value),
    Ended(Status, Option<String>),
}

pub struct Journal(File);

impl Journal {
    pub fn note(&self, key: &str, value: impl Serialize) -> Result<()> {
        self.write(&Entry::Observed(key.into(), json!(value)))
    }

    fn write(&self, entry: &Entry) -> Result<()> {
        (&self.0).write_all(format!("{}\n", json!(entry)).as_bytes()).context("the probe's journal")
    }
}

/// The child's side.
pub fn serve(arguments: &Arguments, rung: Rung, journal: &Path) -> Outcome {
    let journal = Journal(File::create_new(journal).context("the probe's journal")?);
    let result = start(arguments, rung).and_then(|runtime| probes::run(rung, &runtime, &journal));
    journal.write(&match result {
        Ok(()) => Entry::Ended(Status::Passed, None),
        Err(error) if error.is::<probes::Skip>() => {
            Entry::Ended(Status::Skipped, Some(error.to_string()))
        }
        Err(error) => Entry::Ended(Status::Failed, Some(format!("{error:#}"))),
    })?;
    Ok(Success { lines: Vec::new(), json: json!({}) })
}

fn start(arguments: &Arguments, rung: Rung) -> Result<Runtime> {
    if arguments.backend == Some(Backend::Cann) {
        return Ok(Runtime::cann_with(None, rung.load_mode())?);
    }
    if rung.load_mode() != LoadMode::Installed {
        bail!(probes::Skip("only --backend cann has load modes".into()));
    }
    let npu = VirtualNpu::new(Config::new(arguments.soc.unwrap_or(Soc::A3), 2))?;
    arguments.inject.iter().for_each(|injection| injection.apply(rung, &npu));
    Ok(npu.runtime())
}

/// The parent's side.
pub fn run(arguments: &Arguments, rung: Rung) -> Finding {
    supervise(arguments, rung).unwrap_or_else(|error| {
        Finding::new(rung, Status::Failed, Some(format!("its process cannot be run: {error:#}")))
    })
}

fn supervise(arguments: &Arguments, rung: Rung) -> Result<Finding> {
    let folder = tempfile::tempdir()?;
    let (journal, output) = (folder.path().join("journal"), folder.path().join("output"));
    let printed = File::create(&output)?;
    let mut command = command(arguments, rung)?;
    command.arg("--journal").arg(&journal).stdin(Stdio::null());
    let mut child = command.stdout(printed.try_clone()?).stderr(printed).spawn()?;
    let mishap = match child.wait_timeout(arguments.limit)? {
        Some(status) => (!status.success()).then(|| format!("its process ended with {status}")),
        None => {
            child.kill()?;
            child.wait_timeout(TIME_TO_DIE)?;
            Some(format!("it did not end within {:?}, and was killed", arguments.limit))
        }
    };

    let mut finding = Finding::new(rung, Status::Failed, Some("it gave no verdict".into()));
    let mut verdict = None;
    // A process that died early leaves no journal, or half a line.
    let entries = fs::read(&journal).unwrap_or_default();
    for entry in serde_json::Deserializer::from_slice(&entries).into_iter().map_while(Result::ok) {
        match entry {
            Entry::Observed(key, value) => drop(finding.observed.insert(key, value)),
            Entry::Ended(status, reason) => verdict = Some((status, reason)),
        }
    }
    match (mishap, verdict) {
        (Some(mishap), Some((_, Some(why)))) => finding.reason = Some(format!("{why}; {mishap}")),
        (Some(mishap), _) => finding.reason = Some(mishap),
        (None, Some(verdict)) => (finding.status, finding.reason) = verdict,
        (None, None) => {}
    }
    let printed = fs::read(&output)?;
    let end = &printed[printed.len().saturating_sub(OUTPUT_BYTES)..];
    finding.output = String::from_utf8_lossy(end).trim().into();
    Ok(finding)
}

fn command(arguments: &Arguments, rung: Rung) -> Result<Command> {
    // Under an emulator, a program cannot start itself.
    let runner = std::env::var("AICPU_TEST_RUNNER").unwrap_or_default();
    let mut words = runner.split_whitespace().map(Into::into).chain([std::env::current_exe()?]);
    let mut command = Command::new(words.next().expect("this program is among them"));
    let backend = if arguments.backend == Some(Backend::Cann) { "cann" } else { "sim" };
    command.args(words).args(["doctor", "--backend", backend, "--child", &rung.to_string()]);
    command.args(arguments.soc.map(|soc| format!("--soc={soc:?}")));
    command.args(arguments.inject.iter().map(|injection| format!("--inject={}", injection.text)));
    Ok(command)
}
