//! Adding our entry to the allow-list and removing it, with every other byte left alone.

use aicpu::runtime::allow_list::{AllowList, Entry, MAX_ENTRIES};
use anyhow::{Result, ensure};

use super::ARCHIVES;

/// An optional entry harms nobody if its archive goes missing.
const SETTINGS: [(&str, &str); 4] = [
    ("install_path", "2"),
    ("optional", "true"),
    ("package_path", ARCHIVES),
    ("load_as_per_soc", "false"),
];

/// The entry for `archive`, if it is one that we could have written.
fn find<'a>(list: &'a AllowList, archive: &str) -> Result<Option<&'a Entry>> {
    let ours = |entry: &Entry| {
        SETTINGS
            .iter()
            .all(|(key, value)| entry.settings.get(key).is_some_and(|found| found == value))
    };
    let mut named = list.entries.iter().filter(|entry| entry.name == archive);
    ensure!(
        named.clone().all(ours),
        "it lists {archive} twice, with other settings or past entry {MAX_ENTRIES}: remove that entry by hand"
    );
    Ok(named.next())
}

/// Lines end in LF, which alone CANN takes. A file without a final newline stays so, which lets
/// [`remove`] restore it.
pub fn add(bytes: &[u8], list: &AllowList, archive: &str) -> Result<Vec<u8>> {
    if find(list, archive)?.is_some() {
        return Ok(bytes.into());
    }
    let count = list.entries.len();
    ensure!(count < MAX_ENTRIES, "it has {count} entries, and CANN reads only {MAX_ENTRIES}");
    let entry = format!(
        "name:{archive}{}",
        SETTINGS.map(|(key, value)| format!("\n{key}:{value}")).concat()
    );
    Ok(match bytes.last() {
        None | Some(b'\n') => [bytes, entry.as_bytes(), b"\n"].concat(),
        Some(_) => [bytes, b"\n", entry.as_bytes()].concat(),
    })
}

pub fn remove(bytes: &[u8], list: &AllowList, archive: &str) -> Result<Vec<u8>> {
    let Some(Entry { span, .. }) = find(list, archive)? else { return Ok(bytes.into()) };
    let mut before = &bytes[..span.start];
    if !bytes[..span.end].ends_with(b"\n") {
        before = before.strip_suffix(b"\n").unwrap_or(before);
    }
    Ok([before, &bytes[span.end..]].concat())
}
