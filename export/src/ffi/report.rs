//! Tells the user why something failed, since a status code cannot carry a diagnosis.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::OnceLock;

static REPORTER: OnceLock<fn(&str, &str)> = OnceLock::new();

thread_local! {
    static KEPT: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Keeps this thread's reports until [`take_reports`], for a caller that raises exceptions.
pub fn keep_reports() {
    KEPT.set(Some(Vec::new()));
}

pub fn take_reports() -> String {
    KEPT.take().unwrap_or_default().join("\n")
}

/// Gives this library's reports to `reporter`, instead of printing them.
pub fn report_through(reporter: fn(&str, &str)) {
    _ = REPORTER.set(reporter);
}

pub fn report(subject: &str, reason: &str) {
    let keep = |kept: &mut Vec<String>| kept.push(format!("{subject}: {reason}"));
    if KEPT.with_borrow_mut(|kept| kept.as_mut().map(keep)).is_some() {
        return;
    }
    match REPORTER.get() {
        Some(reporter) => reporter(subject, reason),
        // A single write keeps the ranks' lines from mixing. `eprintln!` would panic on a closed pipe.
        None => _ = io::stderr().write_all(format!("aicpu: {subject}: {reason}\n").as_bytes()),
    }
}
