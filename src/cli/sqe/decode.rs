//! Turns hex, plain or as the vendor's logs print it, into one readable line for each entry.

use aicpu::sqe::{Generation, Sqe};
use anyhow::{Context, Result, bail, ensure};
use zerocopy::FromBytes;

/// Decodes numbered lines. An entry may span several of them, and a line may hold several entries.
pub fn lines<'a>(
    input: impl Iterator<Item = (u32, &'a str)>,
    generation: Generation,
) -> Result<Vec<String>> {
    let (mut lines, mut bytes, mut first_line) = (Vec::new(), Vec::new(), 0);
    let partial = |line, len| format!("line {line}: an entry has 64 bytes, and this one has {len}");
    for (number, line) in input {
        if bytes.is_empty() {
            first_line = number;
        }
        let more = hex_in(line).with_context(|| format!("line {number}"))?;
        let fits = bytes.is_empty() || bytes.len() + more.len() <= size_of::<Sqe>();
        ensure!(fits, partial(first_line, bytes.len()));
        bytes.extend(more);
        while let Ok((sqe, rest)) = Sqe::read_from_prefix(&bytes) {
            lines.push(describe(&sqe, generation).with_context(|| format!("line {first_line}"))?);
            bytes = rest.to_vec();
        }
    }
    ensure!(bytes.is_empty(), partial(first_line, bytes.len()));
    ensure!(!lines.is_empty() || first_line == 0, "the input has no hex entries");
    Ok(lines)
}

/// Extracts the bytes at the end of a line. Groups of eight digits are 32-bit words, as the vendor
/// prints them; any other group is bytes in order. A log line without part of an entry gives none.
fn hex_in(line: &str) -> Result<Vec<u8>> {
    let (label, data) = line.rsplit_once([':', '=']).unwrap_or(("", line));
    let groups =
        data.trim_end_matches('.').split([' ', '\t', ',']).filter(|group| !group.is_empty());
    let digits = groups.map(|all| all.strip_prefix("0x").or(all.strip_prefix("0X")).unwrap_or(all));
    let decoded = digits.map(hex::decode).collect::<Result<Vec<_>, _>>();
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
    // A log has other numbers too. Take them for a dump only if there are at least 16 bytes, or if
    // they are labelled `sqe[i]`.
    let indexed = label.rsplit([' ', ':']).next().is_some_and(|name| name.starts_with("sqe["));
    let bytes = groups.concat();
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
