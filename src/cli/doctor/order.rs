//! The list of probes, their prerequisites, and the result of each.

use std::collections::BTreeMap;
use std::fmt;

use aicpu::LoadMode;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The probes, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeName {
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
    HostedThreads,
    HostedMessages,
    HostedCollective,
    UbPorts,
    UbCopy,
    UbList,
    UbNotify,
    UbWrap,
    UbCollective,
    UbBesideHccl,
}

impl ProbeName {
    fn prerequisites(self) -> &'static [Self] {
        match self {
            Self::Runtime => &[],
            Self::Load | Self::FileMode | Self::MemoryMode => &[Self::Runtime],
            Self::Launch | Self::HostedThreads | Self::UbPorts => &[Self::Load],
            Self::HostedMessages | Self::HostedCollective => &[Self::HostedThreads],
            Self::Sqe => &[Self::Launch],
            Self::Notify | Self::Coherence | Self::Arithmetic | Self::PeerCopy => &[Self::Sqe],
            Self::Timeout | Self::Mc2 => &[Self::Notify],
            Self::RemoteNotify => &[Self::Notify, Self::PeerCopy],
            Self::Collective => &[Self::RemoteNotify],
            Self::UbCopy => &[Self::UbPorts, Self::Sqe],
            Self::UbList => &[Self::UbCopy],
            Self::UbNotify => &[Self::UbCopy, Self::Notify],
            Self::UbWrap | Self::UbCollective => &[Self::UbNotify],
            Self::UbBesideHccl => &[Self::UbCollective, Self::HostedCollective],
        }
    }

    /// Whether the probe drives UB natively, for which it starts HCCP.
    pub fn is_about_ub(self) -> bool {
        self == Self::UbPorts || self.prerequisites().iter().any(|needed| needed.is_about_ub())
    }

    pub fn load_mode(self) -> LoadMode {
        match self {
            Self::FileMode => LoadMode::File,
            Self::MemoryMode => LoadMode::Memory,
            _ => LoadMode::Installed,
        }
    }

    /// What the probe has shown if it passes.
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
            Self::HostedThreads => "our kernel orders copies on the threads of HCCL's communicator",
            Self::HostedMessages => "messages pass through HCCL's channels with no stale byte",
            Self::HostedCollective => "an all-reduce on HCCL's communicator is right",
            Self::UbPorts => "HCCP starts, finds a path between two devices, and creates a jetty",
            Self::UbCopy => "WQEs that the kernel wrote read and write the memory of device 1",
            Self::UbList => "a write, a read and their reductions run under one doorbell",
            Self::UbNotify => "a record over UB arrives, and never before the data ahead of it",
            Self::UbWrap => "a jetty's WQEs still run after its ring has wrapped around",
            Self::UbCollective => "an all-reduce over UB is right",
            Self::UbBesideHccl => "our jetties work beside a communicator that HCCL made first",
        }
    }
}

impl fmt::Display for ProbeName {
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
pub struct ProbeResult {
    pub name: ProbeName,
    pub status: Status,
    /// Why it did not pass.
    pub reason: Option<String>,
    /// What the probe observed. A failed probe keeps what it observed before the failure.
    pub observed: BTreeMap<String, Value>,
    /// The end of what its process printed.
    pub output: String,
}

impl ProbeResult {
    pub fn new(name: ProbeName, status: Status, reason: Option<String>) -> Self {
        Self { name, status, reason, observed: BTreeMap::new(), output: String::new() }
    }

    pub fn passed(&self) -> bool {
        self.status == Status::Passed
    }

    pub fn get(&self, key: &str) -> &Value {
        self.observed.get(key).unwrap_or(&Value::Null)
    }

    /// Formats each observation as a line of text.
    pub fn observations(&self) -> impl Iterator<Item = String> {
        self.observed.iter().map(|(key, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("{}: {text}", key.replace('_', " "))
        })
    }
}

/// Runs each probe whose prerequisites have passed, and skips the others. Returns all results, in
/// order.
pub fn run_in_order(mut run: impl FnMut(ProbeName) -> ProbeResult) -> Vec<ProbeResult> {
    let mut results = Vec::<ProbeResult>::new();
    for &probe in ProbeName::value_variants() {
        let mut needs = probe.prerequisites().iter().map(|&needed| &results[needed as usize]);
        let result = match needs.find(|needed| !needed.passed()) {
            Some(needed) => {
                let state = if needed.status == Status::Failed { "failed" } else { "was skipped" };
                let reason = format!("it needs {}, which {state}", needed.name);
                ProbeResult::new(probe, Status::Skipped, Some(reason))
            }
            None => {
                say!("probing {probe}");
                run(probe)
            }
        };
        results.push(result);
    }
    results
}
