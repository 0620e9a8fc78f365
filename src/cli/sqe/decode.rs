//! Turns hex, plain or as the vendor's logs print it, into one readable line for each entry.

use aicpu::sqe::{Generation, Sqe};
use anyhow::Result;
use serde_json::json;

use super::dump::Dump;
use crate::outcome::{Failure, Outcome, Success};

/// Decodes every entry that it can. A queue also holds the runtime's own kinds of entry, so those
/// are only noted, unless there is nothing else.
pub fn run<'a>(
    mut input: impl Iterator<Item = (u32, &'a str)> + Clone,
    generation: Generation,
) -> Outcome {
    let Dump { entries, faults } = Dump::read(input.clone());
    let (mut lines, mut skipped) = (Vec::new(), Vec::new());
    for (number, sqe) in entries {
        match describe(&sqe, generation) {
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

fn describe(sqe: &Sqe, generation: Generation) -> Result<String> {
    let decoded = sqe.decode(generation)?;
    let id = match generation {
        Generation::A3 => format!("stream_id={} task_id={}", sqe.id() & 0xFFFF, sqe.id() >> 16),
        _ => format!("sqe_id={}", sqe.id()),
    };
    let note = decoded
        .unusual_byte
        .map(|byte| format!(" (byte {byte} is not as {generation} AICPU code writes it)"));
    Ok(format!("{} {id}{}", decoded.task.display(generation), note.unwrap_or_default()))
}
