//! The memory and notifies that processes export to each other.
//!
//! As on hardware, an address means nothing in another process, and an import gives a new address.

use std::collections::BTreeMap;

use aicpu_runtime::calls::{Importer, MemoryKey, ProcessId, code};
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::Key;

use super::device::{Owner, SignalKey};
use super::error::{CallResult, invalid};
use super::memory::{Memory, Pages};

/// The process that created the machine.
pub const FIRST_PROCESS: ProcessId = ProcessId(7000);
const PAGE_BYTES: u64 = 4096;

pub struct Export {
    pub owner: Owner,
    pub allowed: FxHashSet<Importer>,
    /// An allocation's address, or a notify's handle.
    pub target: u64,
    /// 0 for a notify.
    pub bytes: u64,
}

pub struct Import {
    /// These pages are never touched. They only reserve the import's addresses.
    pages: Pages,
    pub importer: Owner,
    key: String,
    /// Later imports have higher numbers.
    number: u64,
}

#[derive(Default)]
pub struct Ipc {
    /// A random number that distinguishes this machine and its keys from any other.
    pub machine_id: u64,
    /// How many processes have connected after the first.
    later_processes: u32,
    memory_exports: u64,
    memory_imports: u64,
    pub exports: FxHashMap<String, Export>,
    /// Keyed by address.
    pub imports: BTreeMap<u64, Import>,
}

impl Ipc {
    pub fn new() -> Self {
        Self { machine_id: fastrand::u64(..), ..Self::default() }
    }

    pub fn add_process(&mut self) -> ProcessId {
        self.later_processes += 1;
        ProcessId(FIRST_PROCESS.0 + self.later_processes)
    }

    pub fn notify_key(&self, notify: SignalKey) -> String {
        format!("virtual-notify-{:x}-{:x}", self.machine_id, notify.data().as_ffi())
    }

    pub fn export_notify(&mut self, owner: Owner, notify: SignalKey) -> String {
        self.export(self.notify_key(notify), owner, notify.data().as_ffi(), 0)
    }

    pub fn export_memory(&mut self, owner: Owner, address: u64, bytes: u64) -> MemoryKey {
        self.memory_exports += 1;
        let key = format!("virtual-memory-{:x}-{:x}", self.machine_id, self.memory_exports);
        let offset = address % PAGE_BYTES;
        MemoryKey { key: self.export(key, owner, address - offset, offset + bytes), offset }
    }

    fn export(&mut self, key: String, owner: Owner, target: u64, bytes: u64) -> String {
        let export = Export { owner, allowed: FxHashSet::default(), target, bytes };
        self.exports.insert(key.clone(), export);
        key
    }

    /// Withdraws the exports of an allocation that has been freed. Its imports then lead nowhere.
    pub fn withdraw_memory(&mut self, address: u64, len: u64) {
        if self.memory_exports > 0 {
            let freed = address..address + len;
            self.exports.retain(|_, export| export.bytes == 0 || !freed.contains(&export.target));
        }
    }

    pub fn own_export(&mut self, process: ProcessId, key: &str) -> CallResult<&mut Export> {
        match self.exports.get_mut(key).filter(|export| export.owner.process == process) {
            Some(export) => Ok(export),
            None => invalid(format!("this process has exported nothing under {key:?}")),
        }
    }

    /// Maps the exported memory anew, and returns the address at which `importer` sees it.
    pub fn import_memory(&mut self, importer: Owner, key: &str, bytes: u64) -> CallResult<u64> {
        let pages = Pages::new(bytes).map_err(|error| (code::OUT_OF_MEMORY, error.to_string()))?;
        self.memory_imports += 1;
        let (address, number) = (pages.address(), self.memory_imports);
        self.imports.insert(address, Import { pages, importer, key: key.into(), number });
        Ok(address)
    }

    /// Closes the process's oldest import of `key` if it has one, and otherwise its export. For an
    /// import of memory that is still exported, returns the exporter's address.
    pub fn close_memory(
        &mut self,
        memory: &mut Memory,
        process: ProcessId,
        key: &str,
    ) -> CallResult<Option<u64>> {
        let own =
            self.imports.values().filter(|it| it.importer.process == process && it.key == key);
        let oldest = own.min_by_key(|import| import.number).map(|import| import.pages.address());
        match oldest.and_then(|address| self.imports.remove(&address)) {
            // A task that still uses these addresses must fault, and not hit a new allocation.
            Some(import) => memory.quarantine(import.pages),
            None => {
                self.own_export(process, key)?;
                self.exports.remove(key);
            }
        }
        Ok(self.exports.get(key).map(|export| export.target))
    }

    /// Translates a range that a task of `user` names into the address where the bytes really are.
    /// Returns `None` for another process's memory, and for an import whose export has gone.
    pub fn translate(&self, memory: &Memory, user: Owner, address: u64, len: u64) -> Option<u64> {
        if self.later_processes == 0 && self.imports.is_empty() {
            return Some(address);
        }
        if let Some((start, import)) = self.imports.range(..=address).next_back()
            && import.importer == user
            && import.pages.holds(address, len)
        {
            return Some(self.exports.get(&import.key)?.target + (address - start));
        }
        memory
            .find(address, 1)
            .is_none_or(|found| found.owner.process == user.process)
            .then_some(address)
    }
}
