//! Finds the bytes of entries in pasted text: plain hex, the vendor's logs, and prose around them.

use std::collections::BTreeMap;

use zerocopy::FromBytes;

/// An SQE, or one of the blocks of a WQE.
pub type Block = [u64; 8];

const ENTRY_BYTES: usize = size_of::<Block>();
/// A log has other numbers too, so hex amid other text counts only from this many bytes on.
const SHORTEST_DUMP: usize = 16;

/// What a text holds.
#[derive(Default)]
pub struct Dump {
    /// Each whole entry, with the number of the line on which it begins.
    pub entries: Vec<(u32, Block)>,
    /// The lines with a damaged or incomplete entry, and what is wrong with each.
    pub faults: Vec<(u32, String)>,
}

impl Dump {
    /// Reads numbered lines. An entry may span several, and a line may hold several entries.
    pub fn read<'a>(input: impl Iterator<Item = (u32, &'a str)> + Clone) -> Self {
        let input = input.filter(|(_, line)| !line.starts_with('#'));
        let has_prose = input.clone().any(|(_, line)| plain_hex(line).is_none());
        let mut dump = Self::default();
        // The lines of several threads may alternate, so each thread has its own unfinished entry.
        let mut unfinished = BTreeMap::<&str, (u32, Vec<u8>)>::new();
        let mut previous = "";
        for (number, line) in input {
            let more = bytes_in(line, has_prose);
            if more.is_empty() {
                previous = "";
                if is_damaged_hex(line) {
                    let why = "not hex: it has an odd number of digits, or another character";
                    dump.faults.push((number, why.into()));
                }
                continue;
            }
            // A line that names no thread may be the rest of a wrapped one.
            previous = thread_of(line).unwrap_or(previous);
            let (first, bytes) = unfinished.entry(previous).or_default();
            if bytes.len() + more.len() > ENTRY_BYTES {
                dump.add_incomplete(*first, &std::mem::take(bytes));
            }
            if bytes.is_empty() {
                *first = number;
            }
            bytes.extend(more);
            let whole = bytes.chunks(ENTRY_BYTES).flat_map(Block::read_from_bytes);
            dump.entries.extend(whole.map(|entry| (*first, entry)));
            bytes.drain(..bytes.len() - bytes.len() % ENTRY_BYTES);
        }
        unfinished.values().for_each(|(first, bytes)| dump.add_incomplete(*first, bytes));
        dump.entries.sort_by_key(|(line, _)| *line);
        dump.faults.sort();
        dump
    }

    fn add_incomplete(&mut self, line: u32, bytes: &[u8]) {
        if let len @ 1.. = bytes.len() {
            self.faults.push((line, format!("an entry has 64 bytes, and this one has {len}")));
        }
    }
}

/// The bytes of one unbroken group of hex digits.
type Group = Vec<u8>;

fn group(text: &str) -> Option<Group> {
    hex::decode(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text)).ok()
}

fn is_gap(character: char) -> bool {
    character.is_whitespace() || character == ','
}

fn is_separator(character: char) -> bool {
    !character.is_ascii_alphanumeric()
}

/// Groups of eight digits are 32-bit words, as the vendor prints them. Others are bytes in order.
fn join(mut groups: Vec<Group>) -> Vec<u8> {
    if groups.iter().all(|group| group.len() == 4) {
        groups.iter_mut().for_each(|word| word.reverse());
    }
    groups.concat()
}

/// The bytes of a line that has nothing but hex, perhaps in quotation marks of some kind.
fn plain_hex(line: &str) -> Option<Vec<u8>> {
    let groups = line.trim_matches(['>', '`', '"', '\'', '.']).split(is_gap);
    groups.filter(|text| !text.is_empty()).map(group).collect::<Option<_>>().map(join)
}

/// Returns the bytes of entries in a line. Amid prose, a line such as `40` or `face` has none.
fn bytes_in(line: &str, has_prose: bool) -> Vec<u8> {
    let is_dump = |(before, groups): &(&str, Vec<Group>)| {
        let label = before.trim_end_matches([' ', '=', ':']).rsplit([' ', ':']).next();
        let label = label.unwrap_or_default().to_ascii_lowercase();
        match &groups[..] {
            _ if label.get(1..4) == Some("qe[") && label.ends_with(']') => true,
            // One long group may be a commit's or a file's hash.
            [one] if !label.contains("sqe") && !label.contains("wqe") => one.len() >= ENTRY_BYTES,
            _ => groups.len() * groups[0].len() >= SHORTEST_DUMP,
        }
    };
    let dumps = runs(line).into_iter().filter(is_dump);
    let dumped = Vec::from_iter(dumps.flat_map(|(_, groups)| join(groups)));
    match plain_hex(line) {
        // The line's number, as an editor shows it, is hex too.
        Some(all) if !dumped.is_empty() && all.len() % SHORTEST_DUMP != 0 => dumped,
        Some(all) if all.len() >= 4 || !has_prose => all,
        _ => dumped,
    }
}

/// Finds each run of equally long groups that only spaces or commas separate, and the text before
/// it.
fn runs(line: &str) -> Vec<(&str, Vec<Group>)> {
    let mut runs: Vec<(&str, Vec<Group>)> = Vec::new();
    let (mut start, mut in_run) = (0, false);
    for piece in line.split_inclusive(is_separator) {
        let (text, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
        if !text.is_empty() {
            let found = group(text);
            let open = runs.last_mut().filter(|_| in_run);
            in_run = found.is_some();
            match (found, open) {
                (Some(new), Some((_, groups))) if groups[0].len() == new.len() => groups.push(new),
                (Some(new), _) => runs.push((&line[..start], vec![new])),
                (None, _) => {}
            }
        }
        in_run &= separator.chars().all(is_gap);
        start += piece.len();
    }
    runs
}

/// The id of the thread that wrote a log line, as in `[task.cc:237]4100 Print`.
fn thread_of(line: &str) -> Option<&str> {
    let mut after_brackets = line.split(']').skip(1).filter_map(|rest| rest.split_once(' '));
    after_brackets.find_map(|(id, _)| id.parse::<u32>().is_ok().then_some(id))
}

/// Whether a line that holds no bytes is nearly all hex digits, and so is not prose.
fn is_damaged_hex(line: &str) -> bool {
    let digits = line.chars().filter(char::is_ascii_hexdigit).count();
    let others = line.chars().filter(|&other| !is_gap(other)).count() - digits;
    digits >= 2 * SHORTEST_DUMP && others <= digits / 16
}
