//! Which other devices a device may access.

use aicpu_runtime::calls::ProcessId;
use rustc_hash::FxHashMap;

use super::error::{CallResult, invalid};

/// A set of devices with one bit for each, because every task that leaves its device looks at one.
#[derive(Default)]
pub struct DeviceSet(Vec<u64>);

impl DeviceSet {
    #[inline]
    pub fn contains(&self, device: usize) -> bool {
        self.0.get(device / 64).is_some_and(|bits| bits >> (device % 64) & 1 != 0)
    }

    pub fn set(&mut self, device: usize, is_member: bool) {
        self.0.resize(self.0.len().max(device / 64 + 1), 0);
        let bits = &mut self.0[device / 64];
        *bits = *bits & !(1 << (device % 64)) | u64::from(is_member) << (device % 64);
    }
}

/// The peers to which some process has enabled a device's access.
#[derive(Default)]
pub struct Peers {
    pub enabled: DeviceSet,
    /// The processes that have enabled each of them, once for each time that they did.
    users: FxHashMap<usize, Vec<ProcessId>>,
}

impl Peers {
    pub fn count(&self) -> usize {
        self.users.len()
    }

    pub fn enable(&mut self, peer: usize, process: ProcessId) {
        self.users.entry(peer).or_default().push(process);
        self.enabled.set(peer, true);
    }

    pub fn disable(&mut self, peer: usize, process: ProcessId) -> CallResult {
        let users = self.users.entry(peer).or_default();
        let result = remove_one(users, process);
        if users.is_empty() {
            self.users.remove(&peer);
            self.enabled.set(peer, false);
        }
        result
    }

    /// Disables all that a process has enabled.
    pub fn forget(&mut self, process: ProcessId) {
        self.users.retain(|&peer, users| {
            users.retain(|&user| user != process);
            self.enabled.set(peer, !users.is_empty());
            !users.is_empty()
        });
    }
}

/// Removes one mention of `process` from a list of the processes that use something.
pub fn remove_one(users: &mut Vec<ProcessId>, process: ProcessId) -> CallResult {
    match users.iter().position(|&user| user == process) {
        Some(index) => _ = users.swap_remove(index),
        None => return invalid("this process has not opened or enabled it"),
    }
    Ok(())
}
