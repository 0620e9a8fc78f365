//! How a command ends: its text or JSON, and its exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use aicpu::Error;
use aicpu::sim::Finding;
use serde_json::{Value, json};

/// Prints a line on standard error, and ignores a failure to write it.
macro_rules! say {
    ($($message:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($message)*);
    }};
}

/// How many of the checker's findings are printed as text. The JSON has them all.
pub const FINDINGS_SHOWN: usize = 8;

pub type Outcome = Result<Success, Failure>;

/// A command's results in both forms. Only one is printed.
pub struct Success {
    pub lines: Vec<String>,
    /// Always a JSON object.
    pub json: Value,
}

impl Success {
    /// Turns into `failure` if there is one. The results are then printed along with the error.
    pub fn unless(self, failure: Option<Failure>) -> Outcome {
        let Some(failure) = failure else { return Ok(self) };
        let fields = self.json.as_object().into_iter().flatten();
        let failure = Failure { lines: self.lines, ..failure };
        Err(fields.fold(failure, |all, (key, value)| all.with(key, value.clone())))
    }
}

pub struct Failure {
    status: u8,
    lines: Vec<String>,
    message: String,
    /// Always a JSON object.
    json: Value,
}

impl Failure {
    /// The call or its input was refused before anything ran: exit status 2.
    pub fn refused(message: impl Display) -> Self {
        Self { status: 2, lines: Vec::new(), message: format!("{message:#}"), json: json!({}) }
    }

    /// The run or check failed: exit status 1. `kind` and `ranks` go into the JSON's `cause`.
    pub fn failed(kind: &str, ranks: &[u32], message: impl Display) -> Self {
        let cause = json!({"kind": kind, "ranks": ranks, "message": format!("{message:#}")});
        Self::exited(1, message).with("cause", cause)
    }

    /// A program that we ran for the user has failed, and its exit status becomes ours.
    pub fn exited(status: u8, message: impl Display) -> Self {
        Self { status, ..Self::refused(message) }
    }

    /// Prints the message, for a command that ends with another failure.
    pub fn mention(&self) {
        say!("error: {}", self.message);
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Adds a field to the JSON.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.json[key] = value;
        self
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::refused(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Failed(diagnosis) => {
                Self { json: json!(**diagnosis), ..Self::exited(1, &error) }
            }
            Error::Invalid(_)
            | Error::Unsupported(_)
            | Error::Exhausted { .. }
            | Error::NoCann(_) => Self::refused(error),
            _ => Self::failed("runtime", &[], error),
        }
    }
}

/// Fails if the virtual NPU's checker has found anything.
pub fn report_findings(findings: &[Finding]) -> Result<(), Failure> {
    let Some(first) = findings.first() else { return Ok(()) };
    let lines = Vec::from_iter(findings.iter().take(FINDINGS_SHOWN).map(ToString::to_string));
    let kind = json!(first.kind);
    Err(Failure::failed(kind.as_str().unwrap_or_default(), &first.devices, lines.join("\n  "))
        .with("findings", json!(findings)))
}

/// The version of the JSON output, which people save. Within a version, fields are only added.
const FORMAT: u32 = 1;

/// Prints the outcome, and returns the exit status.
pub fn finish(outcome: Outcome, as_json: bool) -> ExitCode {
    let (status, lines, mut object) = match outcome {
        Ok(Success { lines, json }) => (0, lines, json),
        Err(Failure { status, lines, message, mut json }) => {
            say!("error: {message}");
            json["error"] = message.into();
            (status, lines, json)
        }
    };
    object["ok"] = (status == 0).into();
    object["format"] = FORMAT.into();
    let lines = if as_json { vec![object.to_string()] } else { lines };
    let mut out = io::BufWriter::new(io::stdout().lock());
    match lines.iter().try_for_each(|line| writeln!(out, "{line}")).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            say!("error: cannot write the result: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::from(status),
    }
}
