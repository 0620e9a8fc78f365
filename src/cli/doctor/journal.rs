//! The file in which a probe's process records what it sees, one line of JSON at a time.
//!
//! It survives a crash of that process. Standard output would not do, since the vendor's libraries
//! print there too.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::order::Status;

#[derive(Serialize, Deserialize)]
pub enum Entry {
    Observed(String, Value),
    /// The probe's verdict, and the reason if it did not pass.
    Ended(Status, Option<String>),
}

pub struct Journal(pub File);

impl Journal {
    /// Records one observation for the report.
    pub fn note(&self, key: &str, value: impl Serialize) -> Result<()> {
        self.write(&Entry::Observed(key.into(), json!(value)))
    }

    pub fn write(&self, entry: &Entry) -> Result<()> {
        (&self.0).write_all(format!("{}\n", json!(entry)).as_bytes()).context("the probe's journal")
    }
}
