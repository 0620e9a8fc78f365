//! How a command ends: its text or JSON, and its exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use aicpu::Error;
use serde_json::{Value, json};

pub type Outcome = Result<Success, Failure>;

pub struct Success {
    pub lines: Vec<String>,
    /// An object.
    pub json: Value,
}

impl Success {
    /// With a failure, these results are still printed beside it.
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
    /// An object.
    json: Value,
}

impl Failure {
    /// Nothing has run.
    pub fn refused(message: impl Display) -> Self {
        Self { status: 2, lines: Vec::new(), message: format!("{message:#}"), json: json!({}) }
    }

    pub fn failed(kind: &str, ranks: &[u32], message: impl Display) -> Self {
        let message = format!("{message:#}");
        Self {
            status: 1,
            lines: Vec::new(),
            json: json!({"cause": {"kind": kind, "ranks": ranks, "message": message}}),
            message,
        }
    }

    /// A command that was run for the user has failed with this status.
    pub fn exited(status: u8, message: impl Display) -> Self {
        Self { status, ..Self::refused(message) }
    }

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
            Error::Failed(diagnosis) => Self {
                status: 1,
                lines: Vec::new(),
                message: error.to_string(),
                json: json!(**diagnosis),
            },
            Error::Invalid(_)
            | Error::Unsupported(_)
            | Error::Exhausted { .. }
            | Error::NoCann(_) => Self::refused(error),
            _ => Self::failed("runtime", &[], error),
        }
    }
}

/// Of the JSON, which people save. Within a format, fields are only added.
const FORMAT: u32 = 1;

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
