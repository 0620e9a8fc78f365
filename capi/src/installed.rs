//! The libraries in the archives that the allow-list under `$ASCEND_HOME_PATH` names.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use aicpu_host::runtime::allow_list::{self, AllowList};
use aicpu_host::runtime::{Result, code, package};
use parking_lot::Mutex;

use crate::process::refusal;

type Libraries = BTreeMap<String, Vec<u8>>;

static SENT: Mutex<Option<Arc<Libraries>>> = Mutex::new(None);

/// By file name. They are read when the first device is opened, and any fault fails that.
pub fn libraries() -> Result<Arc<Libraries>> {
    let mut sent = SENT.lock();
    if let Some(libraries) = &*sent {
        return Ok(libraries.clone());
    }
    let libraries = read().map_err(|reason| refusal(code::INTERNAL, reason))?;
    Ok(sent.insert(Arc::new(libraries)).clone())
}

pub fn forget() {
    SENT.lock().take();
}

fn read() -> std::result::Result<Libraries, String> {
    let mut libraries = Libraries::new();
    let Some(root) = allow_list::root_from_env() else { return Ok(libraries) };
    for path in AllowList::archives(&root)? {
        let files = File::open(&path).and_then(package::unpack);
        libraries.extend(files.map_err(|error| format!("{} is damaged: {error}", path.display()))?);
    }
    Ok(libraries)
}
