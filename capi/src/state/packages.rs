//! The installed kernel libraries: those in the archives on the allow-list of `$ASCEND_HOME_PATH`.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use aicpu_host::runtime::allow_list::{self, AllowList};
use aicpu_host::runtime::{Result, code, package};
use parking_lot::Mutex;

use crate::ffi::failure;

type Libraries = BTreeMap<String, Vec<u8>>;

static CACHE: Mutex<Option<Arc<Libraries>>> = Mutex::new(None);

/// Returns the libraries by file name. They are read once, when the program opens its first device,
/// so a damaged archive makes that call fail.
pub fn libraries() -> Result<Arc<Libraries>> {
    let mut cache = CACHE.lock();
    if let Some(libraries) = &*cache {
        return Ok(libraries.clone());
    }
    let libraries = read().map_err(|reason| failure(code::INTERNAL, reason))?;
    Ok(cache.insert(Arc::new(libraries)).clone())
}

pub fn clear() {
    CACHE.lock().take();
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
