//! The memory and notifies that processes export to each other.
//!
//! As on hardware, an address means nothing in another process, and an import gives a new address.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Weak};

use aicpu_runtime::calls::{Importer, MemoryKey, ProcessId, code};
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::{Key, SlotMap};

use super::device::{Owner, SignalKey};
use super::error::{CallResult, invalid};
use super::memory::{Memory, Pages};
use super::ranges::Ranges;

/// The process that created the machine.
pub const FIRST_PROCESS: ProcessId = ProcessId(7000);
const PAGE_BYTES: u64 = 4096;
/// Beyond this many imports, the importers of one export get the same addresses for it. A process
/// has too few addresses for 1024 devices that all import each other's staging buffers.
const MAX_SEPARATE_IMPORTS: usize = 4096;

slotmap::new_key_type! {
    struct ExportKey;
}

pub struct Export {
    pub owner: Owner,
    pub allowed: FxHashSet<Importer>,
    /// An allocation's address, or a notify's handle.
    pub target: u64,
    /// 0 for a notify.
    pub bytes: u64,
    /// The addresses of the memory's last import.
    imported_at: Weak<Pages>,
}

struct Import {
    /// These pages are never touched. They only reserve the import's addresses.
    pages: Arc<Pages>,
    /// Their address, which is kept here because every copy through the import needs it.
    start: u64,
    export: ExportKey,
}

#[derive(Default)]
pub struct Ipc {
    /// A random number that distinguishes this machine and its keys from any other.
    pub machine_id: u64,
    /// How many processes have connected after the first.
    later_processes: u32,
    memory_exports: u64,
    exports: SlotMap<ExportKey, Export>,
    /// The export that each key names.
    keys: FxHashMap<String, ExportKey>,
    /// The target and the key of each export of memory.
    exported_memory: BTreeSet<(u64, String)>,
    imports: FxHashMap<Owner, Ranges<Import>>,
    import_count: usize,
    /// The device and the address of a process's imports of a key, oldest first.
    imports_of_key: FxHashMap<(ProcessId, String), VecDeque<(usize, u64)>>,
}

impl Ipc {
    pub fn new() -> Self {
        Self { machine_id: fastrand::u64(..), ..Self::default() }
    }

    pub fn add_process(&mut self) -> ProcessId {
        self.later_processes += 1;
        ProcessId(FIRST_PROCESS.0 + self.later_processes)
    }

    /// Counts the exports and the imports.
    pub fn open_keys(&self) -> usize {
        self.exports.len() + self.import_count
    }

    pub fn exported(&self, key: &str) -> Option<&Export> {
        self.exports.get(*self.keys.get(key)?)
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
        self.exported_memory.insert((address - offset, key.clone()));
        MemoryKey { key: self.export(key, owner, address - offset, offset + bytes), offset }
    }

    fn export(&mut self, key: String, owner: Owner, target: u64, bytes: u64) -> String {
        let (allowed, imported_at) = Default::default();
        let export = Export { owner, allowed, target, bytes, imported_at };
        self.keys.insert(key.clone(), self.exports.insert(export));
        key
    }

    fn withdraw(&mut self, key: &str) {
        self.keys.remove(key).and_then(|export| self.exports.remove(export));
    }

    /// Withdraws the export of a notify that has been destroyed, if it has one.
    pub fn withdraw_notify(&mut self, notify: SignalKey) {
        self.withdraw(&self.notify_key(notify));
    }

    /// Withdraws the exports of an allocation that has been freed. Its imports then lead nowhere.
    pub fn withdraw_memory(&mut self, address: u64, len: u64) {
        let freed = (address, String::new())..(address + len, String::new());
        for (_, key) in Vec::from_iter(self.exported_memory.extract_if(freed, |_| true)) {
            self.withdraw(&key);
        }
    }

    pub fn own_export(&mut self, process: ProcessId, key: &str) -> CallResult<&mut Export> {
        let export = self.keys.get(key).map(|&export| &mut self.exports[export]);
        match export.filter(|export| export.owner.process == process) {
            Some(export) => Ok(export),
            None => invalid(format!("this process has exported nothing under {key:?}")),
        }
    }

    /// Maps the exported memory anew, and returns the address at which `importer` sees it.
    pub fn import_memory(&mut self, importer: Owner, key: &str, bytes: u64) -> CallResult<u64> {
        let export_key = self.keys[key];
        let export = &mut self.exports[export_key];
        let own = self.imports.entry(importer).or_default();
        let may_share = |pages: &Arc<Pages>| {
            self.import_count >= MAX_SEPARATE_IMPORTS && own.get(pages.address(), 1).is_none()
        };
        let pages = match export.imported_at.upgrade().filter(may_share) {
            Some(pages) => pages,
            None => {
                Pages::new(bytes).map_err(|error| (code::OUT_OF_MEMORY, error.to_string()))?.into()
            }
        };
        let address = pages.address();
        export.imported_at = Arc::downgrade(&pages);
        own.insert(address..address + bytes, Import { pages, start: address, export: export_key });
        self.import_count += 1;
        let of_key = self.imports_of_key.entry((importer.process, key.into())).or_default();
        of_key.push_back((importer.device, address));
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
        if let Some(import) = self.take_oldest_import(process, key) {
            // A task that still uses these addresses must fault, and not hit a new allocation.
            Arc::into_inner(import.pages).into_iter().for_each(|pages| memory.quarantine(pages));
        } else {
            let target = self.own_export(process, key)?.target;
            self.exported_memory.remove(&(target, key.into()));
            self.withdraw(key);
        }
        Ok(self.exported(key).map(|export| export.target))
    }

    fn take_oldest_import(&mut self, process: ProcessId, key: &str) -> Option<Import> {
        let name = (process, key.to_owned());
        let of_key = self.imports_of_key.get_mut(&name)?;
        let (device, address) = of_key.pop_front()?;
        if of_key.is_empty() {
            self.imports_of_key.remove(&name);
        }
        self.import_count -= 1;
        self.imports.get_mut(&Owner { device, process })?.remove(address)
    }

    /// Forgets the imports of a process that has ended.
    pub fn forget_imports(&mut self, process: ProcessId) {
        let own = self.imports.extract_if(|importer, _| importer.process == process);
        self.import_count -= own.map(|(_, imports)| imports.len()).sum::<usize>();
        self.imports_of_key.retain(|&(importer, _), _| importer != process);
    }

    /// Translates a range that a task of `user` names into the address where the bytes really are.
    /// Returns `None` for another process's memory, and for an import whose export has gone.
    #[inline]
    pub fn translate(&self, memory: &Memory, user: Owner, address: u64, len: u64) -> Option<u64> {
        if self.later_processes == 0 && self.import_count == 0 {
            return Some(address);
        }
        if let Some(import) = self.imports.get(&user).and_then(|own| own.get(address, len)) {
            return Some(self.exports.get(import.export)?.target + (address - import.start));
        }
        memory
            .find(address, 1)
            .is_none_or(|found| found.owner.process == user.process)
            .then_some(address)
    }
}
