//! The functions that `aclrtRegStreamStateCallback` has registered.

use std::collections::BTreeMap;

use aicpu_host::runtime::Result;
use parking_lot::Mutex;

use crate::ffi::ensure;

/// An `aclrtStreamStateCallback`, which takes a stream, its state, and the registered argument.
pub type Listener = extern "C" fn(u64, u32, u64);

/// An `aclrtStreamState`.
#[derive(Clone, Copy)]
pub enum Change {
    Created = 1,
    AboutToBeDestroyed = 2,
}

static LISTENERS: Mutex<BTreeMap<String, (Listener, u64)>> = Mutex::new(BTreeMap::new());

/// Registers a function under a name that is not in use. `None` removes the name's function.
pub fn register(name: &str, listener: Option<Listener>, argument: u64) -> Result {
    let mut listeners = LISTENERS.lock();
    match listener {
        Some(listener) => {
            ensure!(!listeners.contains_key(name), "a callback {name:?} is registered already");
            listeners.insert(name.into(), (listener, argument))
        }
        None => listeners.remove(name),
    };
    Ok(())
}

/// Calls every registered function. The caller must hold no lock, since they may call the runtime.
pub fn announce(stream: u64, change: Change) {
    let listeners = Vec::from_iter(LISTENERS.lock().values().copied());
    for (listener, argument) in listeners {
        listener(stream, change as u32, argument);
    }
}
