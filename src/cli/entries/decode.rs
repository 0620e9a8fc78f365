//! Turns hex, plain or as the vendor's logs print it, into one readable line for each entry.

use anyhow::Result;
use serde_json::json;

use super::dump::{Block, Dump};
use crate::outcome::{Failure, Outcome, Success};

/// Decodes every entry that it can. A queue also holds the runtime's own kinds of entry, so those
/// are only noted, unless there is nothing else. `describe` gets an entry's first block, and may
/// take more.
pub fn run<'a>(
    mut input: impl Iterator<Item = (u32, &'a str)> + Clone,
    describe: impl Fn(Block, &mut dyn Iterator<Item = Block>) -> Result<String>,
) -> Outcome {
    let Dump { entries, faults } = Dump::read(input.clone());
    let (mut lines, mut skipped) = (Vec::new(), Vec::new());
    let mut blocks = entries.into_iter();
    while let Some((number, first)) = blocks.next() {
        match describe(first, &mut blocks.by_ref().map(|(_, block)| block)) {
            Ok(line) => lines.push(line),
            Err(error) => skipped.push(format!("line {number}: {error}")),
        }
    }
    let mut errors = Vec::from_iter(faults.iter().map(|(at, why)| format!("line {at}: {why}")));
    if lines.is_empty() {
        errors.extend(skipped.iter().cloned());
        if let Some((first, _)) = input.next().filter(|_| errors.is_empty()) {
            errors.push(format!("line {first}: not hex, and the input has no hex entries"));
        }
    } else {
        skipped.iter().for_each(|entry| say!("warning: {entry}, so that entry is skipped"));
    }
    let failure = (!errors.is_empty()).then(|| Failure::refused(errors.join("\n  ")));
    Success { json: json!({"entries": lines, "skipped": skipped}), lines }.unless(failure)
}
