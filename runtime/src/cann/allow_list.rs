//! CANN's allow-list: the archives that it sends to every device that a program opens.
//!
//! Despite its name, the file is not in INI format. Any line that contains `name:`, even a comment,
//! begins an entry, and the next four lines are its settings, in any order. Other lines are
//! ignored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The list's path under the CANN root.
pub const PATH: &str = "conf/ascend_package_load.ini";
/// CANN ignores entries beyond this number. Entries with a repeated name count towards it.
pub const MAX_ENTRIES: usize = 100;

const NAME: &str = "name:";
const FLAG: &[&str] = &["true", "false"];
/// Each setting, with its allowed values. An empty list allows any value.
const SETTINGS: [(&str, &[&str]); 4] = [
    ("install_path", &["0", "1", "2", "3"]),
    ("optional", FLAG),
    ("package_path", &[]),
    ("load_as_per_soc", FLAG),
];

/// The CANN root in `$ASCEND_HOME_PATH`, if that is set.
pub fn root_from_env() -> Option<PathBuf> {
    env::var_os("ASCEND_HOME_PATH").filter(|root| !root.is_empty()).map(PathBuf::from)
}

/// The entry for one archive.
pub struct Entry {
    /// The archive's file name.
    pub name: String,
    /// The four settings. There are none if the name is a repeat, since CANN skips those.
    pub settings: BTreeMap<&'static str, String>,
    /// The entry's byte range in the file, starting at `name:`.
    pub span: Range<usize>,
}

impl Entry {
    /// Whether the setting `key` has this value.
    pub fn has(&self, key: &str, value: &str) -> bool {
        self.settings.get(key).is_some_and(|found| found == value)
    }
}

/// The allow-list, as CANN reads it.
#[derive(Default)]
pub struct AllowList {
    /// The entries, in the file's order.
    pub entries: Vec<Entry>,
    /// If the file's only fault is CRLF line ends, the reason why CANN refuses it.
    pub carriage_return: Option<String>,
}

impl AllowList {
    /// Parses the file. The error names the line that makes CANN refuse all of it.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut end = 0;
        let mut lines =
            bytes.split_inclusive(|&byte| byte == b'\n').zip(1..).map(|(line, number)| {
                end += line.len();
                (number, line, end)
            });
        let text =
            |line: &[u8]| String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']).to_owned();
        let mut list = Self::default();
        while let Some((first, line, end)) = lines.next() {
            let Some(at) = line.windows(NAME.len()).position(|part| part == NAME.as_bytes()) else {
                continue;
            };
            let name = text(&line[at + NAME.len()..]).trim_matches(' ').to_owned();
            let mut entry =
                Entry { name, settings: BTreeMap::new(), span: end - line.len() + at..end };
            let read = list.entries.len() < MAX_ENTRIES;
            if read && entry.name.is_empty() {
                return Err(format!("line {first} has an empty name"));
            }
            if read && list.entries.iter().all(|earlier| earlier.name != entry.name) {
                for (number, line, end) in lines.by_ref().take(SETTINGS.len()) {
                    let text = text(line);
                    let (key, value) = setting(&text).ok_or_else(|| {
                        format!(
                            "line {number}, {text:?}, is no setting of the entry on line {first}"
                        )
                    })?;
                    if key != "package_path" && line.contains(&b'\r') {
                        list.carriage_return.get_or_insert_with(|| {
                            format!("line {number} ends in CRLF, and CANN takes only LF")
                        });
                    }
                    entry.settings.insert(key, value);
                    entry.span.end = end;
                }
                let missing = SETTINGS.iter().find(|(key, _)| !entry.settings.contains_key(key));
                if let Some((key, _)) = missing {
                    return Err(format!("the entry on line {first} has no {key}"));
                }
            }
            list.entries.push(entry);
        }
        Ok(list)
    }

    /// Lists the kernel archives that CANN sends from `root`. The error says why CANN would open no
    /// device. Per-chip archives are the vendor's own, and are left out.
    pub fn archives(root: &Path) -> Result<Vec<PathBuf>, String> {
        let path = root.join(PATH);
        let fault = |reason: String| format!("{}: {reason}", path.display());
        let list = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            bytes => {
                Self::parse(&bytes.map_err(|error| fault(error.to_string()))?).map_err(fault)?
            }
        };
        if let Some(reason) = list.carriage_return {
            return Err(fault(reason));
        }
        let mut archives = Vec::new();
        for entry @ Entry { name, settings, .. } in &list.entries {
            let is_kernel = entry.has("install_path", "2") && entry.has("load_as_per_soc", "false");
            if !is_kernel || name.contains("-aicpu_legacy.tar.gz") {
                continue;
            }
            let archive = root.join(settings["package_path"].trim_start_matches('/')).join(name);
            if archive.exists() {
                archives.push(archive);
            } else if entry.has("optional", "false") {
                return Err(fault(format!(
                    "{} is missing, and is not optional",
                    archive.display()
                )));
            }
        }
        Ok(archives)
    }
}

fn setting(line: &str) -> Option<(&'static str, String)> {
    let (key, value) = line.split_once(':')?;
    let (key, value) = (key.trim_matches(' '), value.trim_matches(' '));
    let &(key, values) = SETTINGS.iter().find(|(known, _)| *known == key)?;
    (!value.is_empty() && (values.is_empty() || values.contains(&value)))
        .then(|| (key, value.into()))
}
