//! Notifies, count notifies and events.

use aicpu_runtime::calls::{ProcessId, Side, code};
use slotmap::{Key, KeyData};

use crate::machine::{Machine, Refusal};
use crate::queue::QueueKey;

/// Notify registers lie above every address that the process can have.
const REGISTER_SPACE: u64 = 1 << 48;
const MAPPED: u64 = 1 << 50;

slotmap::new_key_type! {
    pub struct SignalKey;
}

/// Anything that one queue sets and another waits for.
pub struct Signal {
    pub device: usize,
    pub process: ProcessId,
    pub kind: SignalKind,
    /// A notify's bit, a counter, or the number of the last event record that has run.
    pub value: u32,
    pub waiters: Vec<QueueKey>,
}

pub enum SignalKind {
    Notify { id: u32, side: Side, exported: bool, claim: Claim },
    Imported(SignalKey),
    Count { id: u32 },
    Event { records_queued: u32, host_waiters: Vec<crate::hosts::WaiterKey> },
}

/// How far an A2/A3 kernel has got with the calls that it owes the driver for a notify.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    None,
    Restored,
    Checked,
}

impl Signal {
    pub fn is_event(&self) -> bool {
        matches!(self.kind, SignalKind::Event { .. })
    }
}

/// Where `accessor` writes to record a notify of `owner`. It is valid for that accessor alone.
pub fn register_address(accessor: usize, owner: usize, id: u32) -> u64 {
    REGISTER_SPACE | (accessor as u64) << 34 | (owner as u64) << 20 | u64::from(id) << 3
}

/// Where `accessor` copies to, to record a notify on another server of a super-pod.
pub fn mapped_address(accessor: usize, owner: usize, id: u32) -> u64 {
    register_address(accessor, owner, id) | MAPPED
}

pub fn is_register(address: u64) -> bool {
    address & !MAPPED & !(REGISTER_SPACE - 1) == REGISTER_SPACE
}

fn bad_handle(what: &str) -> Refusal {
    (code::BAD_HANDLE, format!("the handle names no {what} of this device"))
}

impl Machine {
    pub fn add_signal(&mut self, device: usize, kind: SignalKind) -> SignalKey {
        self.signals.insert(Signal {
            device,
            process: self.sharing.caller,
            kind,
            value: 0,
            waiters: Vec::new(),
        })
    }

    pub fn create_notify(&mut self, device: usize, side: Side) -> Result<SignalKey, Refusal> {
        let id = self.devices[device]
            .notifies
            .free_id()
            .ok_or((code::OUT_OF_NOTIFIES, "no notify is free".into()))?;
        let key = self.add_signal(
            device,
            SignalKind::Notify { id, side, exported: false, claim: Claim::None },
        );
        self.devices[device].notifies.insert(id, key);
        Ok(key)
    }

    pub fn create_count_notify(&mut self, device: usize) -> Result<(SignalKey, u32), Refusal> {
        if !self.is_a5() {
            return Err((code::UNSUPPORTED, "count notifies exist only on A5".into()));
        }
        let id = self.devices[device]
            .count_notifies
            .free_id()
            .ok_or((code::OUT_OF_NOTIFIES, "no count notify is free".into()))?;
        let key = self.add_signal(device, SignalKind::Count { id });
        self.devices[device].count_notifies.insert(id, key);
        Ok((key, id))
    }

    /// The signal of `device` that a handle names.
    pub fn own_signal(&self, device: usize, handle: u64, what: &str) -> Result<SignalKey, Refusal> {
        let key = KeyData::from_ffi(handle).into();
        self.signals
            .get(key)
            .filter(|signal| (signal.device, signal.process) == (device, self.sharing.caller))
            .map(|_| key)
            .ok_or_else(|| bad_handle(what))
    }

    /// The notify behind a handle of any device: its key, owner, id, and whether it is exported.
    pub fn resolve_notify(&self, handle: u64) -> Result<(SignalKey, usize, u32, bool), Refusal> {
        let key = KeyData::from_ffi(handle).into();
        match self.signals.get(key).map(|signal| (signal.device, &signal.kind)) {
            Some((owner, &SignalKind::Notify { id, exported, .. })) => {
                Ok((key, owner, id, exported))
            }
            Some((_, SignalKind::Imported(target))) => self.resolve_notify(target.data().as_ffi()),
            _ => Err(bad_handle("notify")),
        }
    }

    pub fn destroy_signal(
        &mut self,
        device: usize,
        handle: u64,
        what: &str,
    ) -> Result<(), Refusal> {
        let key = self.own_signal(device, handle, what)?;
        match self.signals.remove(key).map(|signal| signal.kind) {
            Some(SignalKind::Notify { id, .. }) => {
                self.devices[device].notifies.remove(id);
                self.sharing.withdraw_notify(handle);
            }
            Some(SignalKind::Count { id }) => self.devices[device].count_notifies.remove(id),
            Some(SignalKind::Event { host_waiters, .. }) => {
                host_waiters.into_iter().for_each(|waiter| self.wake(waiter))
            }
            _ => {}
        }
        self.stopwatches.remove(key);
        self.check(|checker| checker.destroy_signal(key));
        Ok(())
    }

    pub fn export_notify(&mut self, device: usize, handle: u64) -> Result<String, Refusal> {
        let key = self.own_signal(device, handle, "notify")?;
        let SignalKind::Notify { id, exported: exported @ false, .. } = &mut self.signals[key].kind
        else {
            return Err((
                code::BAD_PARAMETER,
                "only a notify's owner exports it, and only once".into(),
            ));
        };
        *exported = true;
        // An export may change the id.
        let table = &mut self.devices[device].notifies;
        if let Some(new) = table.free_id() {
            table.remove(std::mem::replace(id, new));
            table.insert(new, key);
        }
        Ok(self.sharing.export(self.sharing.notify_key(handle), device, handle, 0))
    }

    pub fn import_notify(&mut self, device: usize, key: &str) -> Result<SignalKey, Refusal> {
        let (target, ..) = self.resolve_notify(self.importable(device, key)?.0)?;
        Ok(self.add_signal(device, SignalKind::Imported(target)))
    }

    /// The notify whose register `accessor` sees at `address`.
    pub fn notify_at(&self, accessor: usize, address: u64) -> Option<SignalKey> {
        let (owner, id) = ((address >> 20 & 0x3FFF) as usize, (address >> 3 & 0x1_FFFF) as u32);
        let by_copy = !self.is_a5() && self.are_apart(accessor, owner);
        let expected = if by_copy { mapped_address } else { register_address };
        let valid = address == expected(accessor, owner, id) && self.may_reach(accessor, owner);
        self.devices.get(owner)?.notifies.get(id).filter(|_| valid)
    }
}
