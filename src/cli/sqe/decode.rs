//! From hex, as people and logs write it, to one readable line for each entry.

use aicpu::sqe::{Generation, Sqe};
use anyhow::{Context, Result, bail, ensure};
use zerocopy::FromBytes;

const ENTRY_BYTES: usize = size_of::<Sqe>();

pub fn lines(text: &str, generation: Generation) -> Result<Vec<String>> {
    let (mut lines, mut bytes, mut first_line) = (Vec::new(), Vec::new(), 0);
    for (number, line) in super::numbered(text) {
        if bytes.is_empty() {
            first_line = number;
        }
        let more = hex_in(line).with_context(|| format!("line {number}"))?;
        ensure!(
            bytes.is_empty() || bytes.len() + more.len() <= ENTRY_BYTES,
            "line {first_line}: an entry has 64 bytes, and this one has {}",
            bytes.len()
        );
        bytes.extend(more);
        while let Ok((sqe, rest)) = Sqe::read_from_prefix(&bytes) {
            lines.push(describe(&sqe, generation).with_context(|| format!("line {first_line}"))?);
            bytes = rest.to_vec();
        }
    }
    ensure!(
        bytes.is_empty(),
        "line {first_line}: an entry has 64 bytes, and this one has {}",
        bytes.len()
    );
    ensure!(!lines.is_empty() || text.trim().is_empty(), "the input has no hex entries");
    Ok(lines)
}

/// The bytes that a line ends with. Groups of eight digits are 32-bit words, as the vendor prints
/// them; any other group is bytes in order. A log line that has no part of an entry gives none.
fn hex_in(line: &str) -> Result<Vec<u8>> {
    let (label, data) = line.rsplit_once([':', '=']).unwrap_or(("", line));
    let groups =
        data.trim_end_matches('.').split([' ', '\t', ',']).filter(|group| !group.is_empty());
    let groups = Vec::from_iter(
        groups.map(|group| group.strip_prefix("0x").or(group.strip_prefix("0X")).unwrap_or(group)),
    );
    let decoded = groups.iter().map(hex::decode).collect::<Result<Vec<_>, _>>();
    let mut groups = match decoded {
        Ok(groups) => groups,
        Err(error) if label.is_empty() && !line.starts_with(['#', '[']) => {
            bail!("not hex: {error}")
        }
        Err(_) => return Ok(Vec::new()),
    };
    if groups.iter().all(|group| group.len() == 4) {
        groups.iter_mut().for_each(|word| word.reverse());
    }
    // A log has other numbers too, but only a dump has so many, or calls them `sqe[i]`.
    let (bytes, indexed) = (
        groups.concat(),
        label.rsplit([' ', ':']).next().is_some_and(|name| name.starts_with("sqe[")),
    );
    Ok(if label.is_empty() || indexed || bytes.len() >= 16 { bytes } else { Vec::new() })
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
