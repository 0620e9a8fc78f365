//! Processes: what each one holds, and what it has let others use.
//!
//! As on hardware, an address means nothing in another process, and an import gives a new one.

use std::collections::BTreeMap;
use std::time::Duration;

use aicpu_runtime::calls::{Importer, MemoryKey, ProcessId, code};
use aicpu_shared::completion::ErrorType;
use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::Key;

use crate::calls::Npu;
use crate::execute::Op;
use crate::host_requests::{Answer, invalid};
use crate::machine::Machine;
use crate::memory::Pages;

/// The process that the machine itself is in.
pub const FIRST_PROCESS: ProcessId = ProcessId(7000);
const PAGE_BYTES: u64 = 4096;

/// What is counted, and has no handle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Device(usize),
    PeerAccess(usize, usize),
}

struct Export {
    owner: ProcessId,
    device: usize,
    allowed: FxHashSet<Importer>,
    /// An allocation's address, or a notify's handle.
    target: u64,
    /// 0 for a notify.
    bytes: u64,
}

struct Import {
    /// Never touched: they only keep the addresses.
    pages: Pages,
    importer: ProcessId,
    key: String,
    count: u32,
}

pub struct Sharing {
    /// Tells this machine's keys from any other's.
    pub identity: u64,
    /// The process whose call is being answered.
    pub caller: ProcessId,
    last_process: ProcessId,
    last_key: u64,
    holds: BTreeMap<(ProcessId, Hold), u32>,
    exports: FxHashMap<String, Export>,
    /// By their addresses.
    imports: BTreeMap<u64, Import>,
    /// Who has loaded each.
    pub binaries: FxHashMap<u64, ProcessId>,
    /// The process of each kernel that has a core.
    pub kernels: Vec<ProcessId>,
}

impl Sharing {
    pub fn new() -> Self {
        Self {
            identity: fastrand::u64(..),
            caller: FIRST_PROCESS,
            last_process: FIRST_PROCESS,
            last_key: 0,
            holds: BTreeMap::new(),
            exports: FxHashMap::default(),
            imports: BTreeMap::new(),
            binaries: FxHashMap::default(),
            kernels: Vec::new(),
        }
    }

    pub fn add_process(&mut self) -> ProcessId {
        self.last_process.0 += 1;
        self.last_process
    }

    /// Exports and imports that have not been closed.
    pub fn keys(&self) -> usize {
        self.exports.len() + self.imports.len()
    }

    pub fn notify_key(&self, handle: u64) -> String {
        // Two handles that differ in an unused bit name the same notify.
        let handle = slotmap::KeyData::from_ffi(handle).as_ffi();
        format!("virtual-notify-{:x}-{handle:x}", self.identity)
    }

    pub fn export(&mut self, key: String, device: usize, target: u64, bytes: u64) -> String {
        let export =
            Export { owner: self.caller, device, allowed: FxHashSet::default(), target, bytes };
        self.exports.insert(key.clone(), export);
        key
    }

    pub fn withdraw_notify(&mut self, handle: u64) {
        self.exports.remove(&self.notify_key(handle));
    }

    pub fn allow(&mut self, key: &str, importer: Importer) -> Answer {
        match self.exports.get_mut(key).filter(|export| export.owner == self.caller) {
            Some(export) => _ = export.allowed.insert(importer),
            None => return invalid(format!("this process has exported nothing under {key:?}")),
        }
        Ok(())
    }

    fn own_import(&mut self, key: &str) -> Option<&mut Import> {
        self.imports.values_mut().find(|import| import.importer == self.caller && import.key == key)
    }
}

impl Machine {
    pub fn hold(&mut self, hold: Hold) {
        *self.sharing.holds.entry((self.sharing.caller, hold)).or_default() += 1;
        match hold {
            Hold::Device(device) => self.devices[device].opens += 1,
            Hold::PeerAccess(device, peer) => {
                *self.devices[device].peers.entry(peer).or_default() += 1
            }
        }
    }

    pub fn let_go(&mut self, hold: Hold) -> Answer {
        let key = (self.sharing.caller, hold);
        match self.sharing.holds.remove(&key) {
            None => return invalid("this process has not opened or enabled it"),
            Some(count) => self.sharing.holds.extend((count > 1).then_some((key, count - 1))),
        }
        match hold {
            Hold::Device(device) => self.devices[device].opens -= 1,
            Hold::PeerAccess(device, peer) => {
                let peers = &mut self.devices[device].peers;
                let count = peers.remove(&peer).unwrap_or(1);
                peers.extend((count > 1).then_some((peer, count - 1)));
            }
        }
        Ok(())
    }

    /// The target and the size of what the caller may import to `device`.
    pub fn importable(&self, device: usize, key: &str) -> Answer<(u64, u64)> {
        let Some(export) = self.sharing.exports.get(key) else {
            return invalid(format!("nothing is exported under {key:?} on this virtual NPU"));
        };
        let pod_device =
            self.are_apart(device, export.device).then(|| self.topology.pod_id(device));
        let importer = Importer { process: self.sharing.caller, pod_device };
        if importer != (Importer { process: export.owner, pod_device: None })
            && !export.allowed.contains(&importer)
        {
            return invalid(format!("this process is not on the allow-list of {key:?}"));
        }
        Ok((export.target, export.bytes))
    }

    pub fn export_memory(&mut self, device: usize, address: u64, bytes: u64) -> Answer<MemoryKey> {
        let found = self.memory.find(address, bytes).filter(|_| bytes > 0);
        if !found.is_some_and(|found| found.is_of(device, self.sharing.caller)) {
            return invalid(format!(
                "{bytes} bytes at {address:#x} are not this device's to export"
            ));
        }
        self.sharing.last_key += 1;
        let key = format!("virtual-memory-{:x}-{:x}", self.sharing.identity, self.sharing.last_key);
        let offset = address % PAGE_BYTES;
        Ok(MemoryKey {
            key: self.sharing.export(key, device, address - offset, offset + bytes),
            offset,
        })
    }

    pub fn import_memory(&mut self, device: usize, key: &str) -> Answer<u64> {
        let (target, bytes) = self.importable(device, key)?;
        let Some(allocation) = self.memory.find_mut(target, bytes).filter(|_| bytes > 0) else {
            return invalid(format!("{key:?} is not the key of any memory"));
        };
        allocation.mapped_for.insert(device);
        if let Some(import) = self.sharing.own_import(key) {
            import.count += 1;
            return Ok(import.pages.address());
        }
        let pages = Pages::new(bytes).map_err(|error| (code::OUT_OF_MEMORY, error.to_string()))?;
        let (address, importer) = (pages.address(), self.sharing.caller);
        self.sharing.imports.insert(address, Import { pages, importer, key: key.into(), count: 1 });
        Ok(address)
    }

    /// Closes an import, or else an export.
    pub fn close_memory(&mut self, device: usize, key: &str) -> Answer {
        let sharing = &mut self.sharing;
        let Some(import) = sharing.own_import(key) else {
            return sharing
                .allow(key, Importer { process: sharing.caller, pod_device: None })
                .map(|()| _ = sharing.exports.remove(key));
        };
        import.count -= 1;
        sharing.imports.retain(|_, import| import.count > 0);
        let allocation =
            sharing.exports.get(key).and_then(|export| self.memory.find(export.target, 1));
        if let Some(start) = allocation.map(|allocation| allocation.address()) {
            self.check(|checker| checker.close_import(device, start));
        }
        Ok(())
    }

    /// Frees an allocation. Its imports then lead nowhere.
    pub fn free(&mut self, address: u64) {
        let Some((device, len)) = self.memory.free(address) else { return };
        self.devices[device].free_bytes += len;
        self.tracker.clear(address, len);
        if self.sharing.last_key > 0 {
            let inside = address..address + len;
            self.sharing
                .exports
                .retain(|_, export| export.bytes == 0 || !inside.contains(&export.target));
        }
    }

    /// A task of `process`, with the machine's own addresses.
    pub fn translate(&self, process: ProcessId, op: Op) -> Op {
        if self.sharing.last_process == FIRST_PROCESS && self.sharing.imports.is_empty() {
            return op;
        }
        let find = |address: u64, len: u64| {
            let import =
                self.sharing.imports.range(..=address).next_back().map(|(_, import)| import);
            match import
                .filter(|import| import.importer == process && import.pages.holds(address, len))
            {
                Some(import) => Some(
                    self.sharing.exports.get(&import.key)?.target
                        + (address - import.pages.address()),
                ),
                None => self
                    .memory
                    .find(address, 1)
                    .is_none_or(|found| found.process == process)
                    .then_some(address),
            }
        };
        match op {
            Op::Copy { destination, source, len, reduce } => find(destination, len)
                .zip(find(source, len))
                .map(|(destination, source)| Op::Copy { destination, source, len, reduce }),
            Op::Write { address, value } => {
                find(address, 4).map(|address| Op::Write { address, value })
            }
            other => Some(other),
        }
        .unwrap_or_else(|| {
            Op::Invalid(
                ErrorType::EXCEPTION,
                "it names memory that no process shares with this one".into(),
            )
        })
    }
}

impl Npu {
    /// Takes back all that this handle's process holds, as a driver does when one dies.
    pub fn end_process(&self) {
        let (process, machine) = (self.process(), &mut self.machine());
        self.ended.store(true, std::sync::atomic::Ordering::Relaxed);
        let queues = machine.queues.iter().filter(|(_, queue)| queue.process == process);
        for key in Vec::from_iter(queues.map(|(key, _)| key)) {
            let device = machine.queues[key].device;
            machine.stir(device);
            machine.destroy_queue(key);
        }
        machine.workers.kick();
        // A kernel finds its queues gone and returns. Until then it uses its memory.
        let has_returned = (0..5000).any(|_| {
            !machine.sharing.kernels.contains(&process) || {
                parking_lot::MutexGuard::unlocked(machine, || {
                    std::thread::sleep(Duration::from_millis(1))
                });
                false
            }
        });
        machine.sharing.caller = process;
        let signals = machine.signals.iter().filter(|(_, signal)| signal.process == process);
        for (key, device) in Vec::from_iter(signals.map(|(key, signal)| (key, signal.device))) {
            let _ = machine.destroy_signal(device, key.data().as_ffi(), "notify");
        }
        for address in machine.memory.of_process(process).into_iter().filter(|_| has_returned) {
            machine.check(|checker| checker.forget(address));
            machine.free(address);
        }
        machine.sharing.imports.retain(|_, import| import.importer != process);
        let binaries = machine.sharing.binaries.extract_if(|_, loader| *loader == process);
        for (binary, _) in Vec::from_iter(binaries) {
            let _ = machine.libraries.unload(binary);
        }
        let holds = machine.sharing.holds.keys().filter(|(holder, _)| *holder == process);
        for hold in Vec::from_iter(holds.map(|&(_, hold)| hold)) {
            while machine.let_go(hold).is_ok() {}
        }
    }
}
