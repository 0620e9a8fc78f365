//! The list of archives that CANN sends to every device that a program opens.
//!
//! It is no ini file. Any line that contains `name:` begins an entry, a comment too, and the next
//! four lines are its settings, in any order. Other lines are ignored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Under the CANN root.
pub const PATH: &str = "conf/ascend_package_load.ini";
/// CANN reads no further, and counts repeated names too.
pub const MAX_ENTRIES: usize = 100;

const NAME: &str = "name:";
const FLAG: &[&str] = &["true", "false"];
/// Each setting, with its values if they are few.
const SETTINGS: [(&str, &[&str]); 4] = [
    ("install_path", &["0", "1", "2", "3"]),
    ("optional", FLAG),
    ("package_path", &[]),
    ("load_as_per_soc", FLAG),
];

/// `$ASCEND_HOME_PATH`.
pub fn root_from_env() -> Option<PathBuf> {
    env::var_os("ASCEND_HOME_PATH").filter(|root| !root.is_empty()).map(PathBuf::from)
}

/// One archive.
pub struct Entry {
    /// Its file name.
    pub name: String,
    /// Empty if the name is a repeat, whose settings CANN skips.
    pub settings: BTreeMap<&'static str, String>,
    /// Its bytes in the file, from `name:` on.
    pub span: Range<usize>,
}

/// The file, as CANN reads it.
#[derive(Default)]
pub struct AllowList {
    /// In the file's order.
    pub entries: Vec<Entry>,
    /// Why CANN refuses a file that is right but for its line ends.
    pub carriage_return: Option<String>,
}

impl AllowList {
    /// The error names the line that makes CANN refuse the whole file.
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
                    let (key, value) = setting(&text(line)).ok_or_else(|| {
                        format!(
                            "line {number}, {:?}, is no setting of the entry on line {first}",
                            text(line)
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
                if let Some((key, _)) =
                    SETTINGS.iter().find(|(key, _)| !entry.settings.contains_key(key))
                {
                    return Err(format!("the entry on line {first} has no {key}"));
                }
            }
            list.entries.push(entry);
        }
        Ok(list)
    }

    /// The kernel archives that CANN sends from `root`, or why it opens no device. Those that are
    /// kept for each chip are the vendor's, and are left out.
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
        for Entry { name, settings, .. } in &list.entries {
            let is = |key, value| settings.get(key).is_some_and(|found| found == value);
            if is("install_path", "2")
                && is("load_as_per_soc", "false")
                && !name.contains("-aicpu_legacy.tar.gz")
            {
                let archive =
                    root.join(settings["package_path"].trim_start_matches('/')).join(name);
                if archive.exists() {
                    archives.push(archive);
                } else if is("optional", "false") {
                    return Err(fault(format!(
                        "{} is missing, and is not optional",
                        archive.display()
                    )));
                }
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
