//! Things that a device would refuse, but that an earlier release ran and so must keep running.

use std::collections::BTreeSet;
use std::io::Write;

use parking_lot::Mutex;

use crate::{Error, Result};

/// `aicpu launch --check` sets this variable for the program that it starts.
const CHECK: &str = "AICPU_CHECK";

static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Warns, once for each distinct `message`, that a device would refuse what it describes. If
/// `AICPU_CHECK` is set, it returns the message as [`Error::Invalid`] instead.
pub fn tolerate(message: impl ToString) -> Result {
    let message = message.to_string();
    if std::env::var_os(CHECK).is_some_and(|value| !value.is_empty()) {
        return Err(Error::Invalid(message));
    }
    let line = format!("aicpu: warning: {message}; a device would refuse this\n");
    if PRINTED.lock().insert(message) {
        // C programs have no `tracing` subscriber. A single write keeps the ranks' lines apart.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
    Ok(())
}
