//! This process's mappings of other processes' memory.
//!
//! CANN closes an import by its key, and then closes the process's oldest mapping of that key, on
//! whichever device that is. So each device maps a key only once, and all mappings of a key are
//! closed together when the last user has gone.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;

use crate::Result;
use crate::device::{Device, Region};
use crate::runtime::{PhysicalId, ProcessId};

/// The importing process and the key. One program can be several processes to a virtual NPU.
type Name = (ProcessId, String);

/// It is static because all of a process's runtimes and communicators share one CANN.
static IMPORTED: Mutex<BTreeMap<Name, Mappings>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Mappings {
    users: usize,
    /// The devices that have mapped the memory, oldest first.
    devices: Vec<Device>,
    /// Each one's address for it, by its server and its physical id.
    addresses: HashMap<(u64, PhysicalId), u64>,
    /// The memory itself if its exporter is in this program, since it must outlive the mappings.
    exporter: Option<Region>,
}

/// One use of imported memory, which keeps it mapped.
pub struct Import {
    name: Name,
    /// Where the first exported page is, for the importing device.
    pub address: u64,
}

impl Import {
    /// Maps the memory that has this `key` into `device`, which `process` has open.
    pub fn new(
        device: &Device,
        process: ProcessId,
        key: &str,
        exporter: Option<&Region>,
    ) -> Result<Self> {
        let (name, mut imported) = ((process, key.to_owned()), IMPORTED.lock());
        let place = (device.info().machine, device.physical_id());
        let known = imported.get(&name).and_then(|known| known.addresses.get(&place).copied());
        let import = || device.call(|runtime, id| runtime.import_memory(id, key));
        let address = known.map_or_else(import, Ok)?;

        let mappings = imported.entry(name.clone()).or_default();
        mappings.users += 1;
        mappings.devices.extend(known.is_none().then(|| device.clone()));
        mappings.addresses.insert(place, address);
        mappings.exporter = mappings.exporter.take().or_else(|| exporter.cloned());
        Ok(Self { name, address })
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        let mut imported = IMPORTED.lock();
        let Some(mappings) = imported.get_mut(&self.name) else { return };
        mappings.users -= 1;
        if mappings.users > 0 {
            return;
        }
        // The lock stays held, or a new import of the key could be closed in place of an old one.
        for device in &mappings.devices {
            device.release(|runtime, id| runtime.close_memory(id, &self.name.1));
        }
        let closed = imported.remove(&self.name);
        drop(imported);
        drop(closed);
    }
}
