//! The report, as text and as the JSON that people save.

use serde::Serialize;
use serde_json::json;

use super::order::{ProbeName, ProbeResult};
use super::questions::{self, Answer};
use super::requirements::Requirement;
use crate::outcome::{Failure, Outcome, Success};

const VIRTUAL: &str = "The probes ran on the virtual NPU. This proves nothing about hardware.";

#[derive(Serialize)]
pub struct Report {
    aicpu: &'static str,
    arch: &'static str,
    machine: Vec<Requirement>,
    /// Whether the probes ran on libraries that are not the virtual NPU's.
    hardware: bool,
    notice: Option<&'static str>,
    probes: Vec<ProbeResult>,
    questions: Vec<Answer>,
}

impl Report {
    pub fn new(machine: Vec<Requirement>, probes: Option<Vec<ProbeResult>>) -> Self {
        let lowest = probes.as_ref().map(|probes| &probes[ProbeName::Runtime as usize]);
        let is_virtual = lowest.and_then(|probe| probe.get("virtual").as_bool());
        let hardware = is_virtual == Some(false);
        Self {
            aicpu: env!("CARGO_PKG_VERSION"),
            arch: std::env::consts::ARCH,
            machine,
            hardware,
            notice: (is_virtual == Some(true)).then_some(VIRTUAL),
            questions: probes.iter().flat_map(|all| questions::answer(all, hardware)).collect(),
            probes: probes.unwrap_or_default(),
        }
    }

    pub fn finish(self, failure: Option<String>) -> Outcome {
        let failure = failure.map(|message| Failure::failed("probe", &[], message));
        Success { lines: self.lines(), json: json!(self) }.unless(failure)
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("aicpu {} on {}", self.aicpu, self.arch)];
        lines.extend(self.notice.map(String::from));
        lines.push("\nMachine".into());
        for need in &self.machine {
            let status = match (need.present, need.untested) {
                (false, _) => "missing",
                (true, true) => "untested",
                (true, false) => "found",
            };
            lines.push(row(status, format!("{}: {}", need.name, need.detail)));
            if !need.present || need.untested {
                lines.push(row("", format!("needed for: {}", need.needed_for)));
                lines.push(row("", format!("to get it: {}", need.install)));
            }
        }
        if self.probes.is_empty() {
            return lines;
        }
        lines.push("\nProbes".into());
        for probe in &self.probes {
            let text = probe.reason.as_deref().unwrap_or(probe.name.claim());
            lines.push(row(&word(probe.status), format!("{}: {text}", probe.name)));
            let observed = probe.observations();
            let printed = probe.output.lines().map(|line| format!("printed: {line}"));
            lines.extend(observed.chain(printed).map(|line| row("", format!("  {line}"))));
        }
        lines.push("\nQuestions".into());
        for answer in &self.questions {
            let title = format!("{}. {}", answer.number, answer.question);
            lines.push(row(&word(answer.status), title));
            lines.extend(answer.showed.iter().map(|line| row("", format!("  showed: {line}"))));
            lines.extend(answer.open.iter().map(|line| row("", format!("  open: {line}"))));
        }
        lines.extend(self.notice.map(|notice| format!("\n{notice}")));
        lines
    }
}

fn word(status: impl std::fmt::Debug) -> String {
    format!("{status:?}").to_lowercase()
}

fn row(status: &str, text: String) -> String {
    format!("  {status:8} {}", text.replace('\n', "\n             "))
}
