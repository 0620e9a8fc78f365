//! Adds our entry to CANN's allow-list or removes it, and leaves every other byte as it is.

use aicpu::runtime::allow_list::{AllowList, Entry, MAX_ENTRIES};
use anyhow::{Result, ensure};

/// The folder of our archives, under the CANN root.
pub const ARCHIVES: &str = "opp/vendors/aicpu_rs/aicpu/kernel";

/// The settings of our entries. They are optional, so a missing archive breaks no other program.
const SETTINGS: [(&str, &str); 4] = [
    ("install_path", "2"),
    ("optional", "true"),
    ("package_path", ARCHIVES),
    ("load_as_per_soc", "false"),
];

/// Finds the entry for `archive`. Fails if there is one that we did not write.
fn find<'a>(list: &'a AllowList, archive: &str) -> Result<Option<&'a Entry>> {
    let ours = |entry: &Entry| SETTINGS.iter().all(|(key, value)| entry.has(key, value));
    let mut named = list.entries.iter().filter(|entry| entry.name == archive);
    ensure!(
        named.clone().all(ours),
        "it lists {archive} twice, with other settings or past entry {MAX_ENTRIES}: remove that entry by hand"
    );
    Ok(named.next())
}

/// Appends the entry, with LF line ends because CANN accepts no others. A file without a final
/// newline stays without one, so that [`remove`] restores it exactly.
pub fn add(bytes: &[u8], list: &AllowList, archive: &str) -> Result<Vec<u8>> {
    // The second test finds a file that has only a byte-order mark.
    let is_wide = bytes.contains(&0) || matches!(bytes, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
    ensure!(
        !is_wide,
        "it is UTF-16 or has NUL bytes, and CANN finds no entries in such text: save it as UTF-8"
    );
    if find(list, archive)?.is_some() {
        return Ok(bytes.into());
    }
    let count = list.entries.len();
    ensure!(count < MAX_ENTRIES, "it has {count} entries, and CANN reads only {MAX_ENTRIES}");
    let settings = SETTINGS.map(|(key, value)| format!("\n{key}:{value}"));
    let entry = format!("name:{archive}{}", settings.concat());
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
