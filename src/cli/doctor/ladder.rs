//! The probes' order, and what became of each.

use std::collections::BTreeMap;
use std::fmt;

use aicpu::LoadMode;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rung {
    Runtime,
    Load,
    Launch,
    Sqe,
    Notify,
    Coherence,
    Arithmetic,
    Timeout,
    PeerCopy,
    RemoteNotify,
    Mc2,
    Collective,
    FileMode,
    MemoryMode,
}

impl Rung {
    fn prerequisites(self) -> &'static [Self] {
        match self {
            Self::Runtime => &[],
            Self::Load | Self::FileMode | Self::MemoryMode => &[Self::Runtime],
            Self::Launch => &[Self::Load],
            Self::Sqe => &[Self::Launch],
            Self::Notify | Self::Coherence | Self::Arithmetic | Self::PeerCopy => &[Self::Sqe],
            Self::Timeout | Self::Mc2 => &[Self::Notify],
            Self::RemoteNotify => &[Self::Notify, Self::PeerCopy],
            Self::Collective => &[Self::RemoteNotify],
        }
    }

    pub fn load_mode(self) -> LoadMode {
        match self {
            Self::FileMode => LoadMode::File,
            Self::MemoryMode => LoadMode::Memory,
            _ => LoadMode::Installed,
        }
    }

    /// What it has shown, if it passes.
    pub fn claim(self) -> &'static str {
        match self {
            Self::Runtime => "the libraries have the calls that we require, and count a device",
            Self::Load => "device 0 opens, keeps data, and accepts the kernel's description",
            Self::Launch => "the kernel runs, finds its queue through the driver, and answers",
            Self::Sqe => "a copy entry that the kernel wrote moves the right bytes",
            Self::Notify => "a wait holds a queue until its record, and clears the notify",
            Self::Coherence => {
                "with our cache maintenance, host, AICPU and copy engine see each other's writes"
            }
            Self::Arithmetic => "the copy engine's sum, max and min of plain values are right",
            Self::Timeout => "a wait expires on time and is reported, and a new communicator works",
            Self::PeerCopy => "a queue of device 0 reaches the memory of device 1",
            Self::RemoteNotify => "a peer's record arrives, and never before the data ahead of it",
            Self::Mc2 => "a queue waits for each commit, and counts each finished turn",
            Self::Collective => "an all-reduce that the AICPU computes itself is right",
            Self::FileMode => "a kernel in load mode 1 drives queues",
            Self::MemoryMode => "a kernel in load mode 2 drives queues",
        }
    }
}

impl fmt::Display for Rung {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is skipped").get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct Finding {
    pub name: Rung,
    pub status: Status,
    /// Why it did not pass.
    pub reason: Option<String>,
    /// What it saw, also before a failure.
    pub observed: BTreeMap<String, Value>,
    /// The end of what its process printed.
    pub output: String,
}

impl Finding {
    pub fn new(name: Rung, status: Status, reason: Option<String>) -> Self {
        Self { name, status, reason, observed: BTreeMap::new(), output: String::new() }
    }

    pub fn passed(&self) -> bool {
        self.status == Status::Passed
    }

    pub fn get(&self, key: &str) -> &Value {
        self.observed.get(key).unwrap_or(&Value::Null)
    }

    /// One observation, in words.
    pub fn line(&self, key: &str) -> Option<String> {
        let value = self.observed.get(key)?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Some(format!("{}: {text}", key.replace('_', " ")))
    }
}

/// One finding for each rung, in order.
pub fn climb(mut run: impl FnMut(Rung) -> Finding) -> Vec<Finding> {
    let mut findings = Vec::<Finding>::new();
    for &rung in Rung::value_variants() {
        let mut below = rung.prerequisites().iter().map(|&needed| &findings[needed as usize]);
        let finding = match below.find(|needed| !needed.passed()) {
            Some(needed) => {
                let fate = if needed.status == Status::Failed { "failed" } else { "was skipped" };
                let reason = format!("it needs {}, which {fate}", needed.name);
                Finding::new(rung, Status::Skipped, Some(reason))
            }
            None => {
                say!("probing {rung}");
                run(rung)
            }
        };
        findings.push(finding);
    }
    findings
}
