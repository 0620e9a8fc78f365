//! Tells the user why something failed, since a status code cannot carry a diagnosis.

use std::io::{self, Write};
use std::sync::OnceLock;

static REPORTER: OnceLock<fn(&str, &str)> = OnceLock::new();

/// Gives this library's reports to `reporter`, instead of printing them.
pub fn report_through(reporter: fn(&str, &str)) {
    _ = REPORTER.set(reporter);
}

pub fn report(subject: &str, reason: &str) {
    match REPORTER.get() {
        Some(reporter) => reporter(subject, reason),
        // A single write keeps the ranks' lines from mixing. `eprintln!` would panic on a closed pipe.
        None => _ = io::stderr().write_all(format!("aicpu: {subject}: {reason}\n").as_bytes()),
    }
}
