//! An open device, through which the other resources make their runtime calls.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aicpu_runtime::fork::Generation;
use parking_lot::Mutex;

use super::holders::{Holder, Limited, describe_holders};
use super::sync;
use crate::runtime::{
    self, Calls, DeviceId, PhysicalId, Runtime, RuntimeError, VISIBLE_DEVICES, code,
};
use crate::{Error, Result, Soc, require};

const PEER_ACCESS_LIMIT: Duration = Duration::from_secs(120);

/// An NPU. It stays open while any clone of it, or any resource created on it, is alive.
#[derive(Clone)]
pub struct Device(
    Arc<Open>,
    /// Who holds the streams and notifies that are created through this clone, if not the program.
    Option<Arc<Holder>>,
);

struct Open {
    runtime: Runtime,
    calls: Arc<dyn Calls>,
    generation: Generation,
    id: DeviceId,
    physical_id: PhysicalId,
    soc: Soc,
    info: runtime::DeviceInfo,
    /// The devices that this one has been given access to.
    peers: Mutex<HashMap<PhysicalId, Access>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Enabled,
    /// The peer is the other die of this chip. It needs no peer access, and the driver refuses it.
    SameChip,
}

impl Device {
    /// Opens device `ordinal` of `runtime`, counted from 0 among those that this process sees.
    pub fn open(runtime: &Runtime, ordinal: u32) -> Result<Self> {
        let failed = |error| Error::runtime(ordinal, error);
        // SAFETY: every address and handle that this crate passes comes from a value that owns it,
        // and a stream keeps those values until its work has run.
        #[allow(unsafe_code)]
        let calls = unsafe { runtime.calls() };
        let count = calls.device_count().map_err(failed)?;
        let hint =
            runtime::visible_devices().map(|list| format!(" ({VISIBLE_DEVICES} is {list:?})"));
        let hint = hint.unwrap_or_default();
        require!(ordinal < count, "there is no device {ordinal}: this machine has {count}{hint}");
        let id = DeviceId(ordinal);
        let info = calls.open_device(id).map_err(failed)?;
        let Some(soc) = Soc::from_name(&info.soc_name) else {
            calls.close_device(id).map_err(failed)?;
            return Err(Error::Unsupported(format!(
                "device {ordinal} is an {}, not an A2, A3 or A5",
                info.soc_name
            )));
        };
        let open = Open {
            runtime: runtime.clone(),
            calls: calls.clone(),
            generation: Generation::current(),
            id,
            physical_id: info.physical_id,
            soc,
            info,
            peers: Mutex::default(),
        };
        Ok(Self(Arc::new(open), None))
    }

    /// Returns the ordinals of the visible devices that have this number on their server. There are
    /// several only if the process sees a whole virtual cluster.
    pub(crate) fn ordinals_of(runtime: &Runtime, number: u32) -> Vec<u32> {
        // SAFETY: the call takes no address or handle.
        #[allow(unsafe_code)]
        let calls = unsafe { runtime.calls() };
        let matches =
            |&own: &u32| calls.physical_id(DeviceId(own)).is_ok_and(|id| id.number() == number);
        (0..calls.device_count().unwrap_or(0)).filter(matches).collect()
    }

    /// Returns a clone whose streams and notifies are reported as those of `name`.
    pub(crate) fn held_by(&self, name: String) -> Self {
        Self(self.0.clone(), Some(Holder::new(self.runtime(), self.id(), name)))
    }

    /// Returns a clone whose streams and notifies are reported as the program's own.
    pub(super) fn held_by_program(&self) -> Self {
        Self(self.0.clone(), None)
    }

    /// Notes that resources have been created through this clone, or destroyed.
    pub(super) fn count(&self, resource: Limited, change: i64) {
        self.1.iter().for_each(|holder| holder.add(resource, change));
    }

    /// Whether this process was forked from the one that opened the device, and that still uses it.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.generation.is_inherited()
    }

    /// The device's number in this process.
    pub fn ordinal(&self) -> u32 {
        self.0.id.0
    }

    /// The device's chip family.
    pub fn soc(&self) -> Soc {
        self.0.soc
    }

    /// The time on the clock that timeouts follow. On the virtual NPU that is a virtual clock.
    pub fn now(&self) -> Duration {
        self.0.runtime.clock().now()
    }

    /// Blocks the calling OS thread for `duration` on that clock.
    pub fn sleep(&self, duration: Duration) {
        sync::sleep(&self.0.runtime, duration);
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    pub(crate) fn id(&self) -> DeviceId {
        self.0.id
    }

    pub(crate) fn physical_id(&self) -> PhysicalId {
        self.0.physical_id
    }

    pub(crate) fn info(&self) -> &runtime::DeviceInfo {
        &self.0.info
    }

    pub(crate) fn shares_runtime(&self, other: &Self) -> bool {
        self.runtime().identity() == other.runtime().identity()
    }

    /// Refuses a resource that belongs to another device. `what` names it, and `owner` is its
    /// device.
    pub(crate) fn require_own(&self, what: &str, owner: &Self) -> Result {
        require!(self.shares_runtime(owner), "the {what} belongs to another runtime");
        require!(
            self.id() == owner.id(),
            "the {what} is on device {}, not on device {}",
            owner.ordinal(),
            self.ordinal()
        );
        Ok(())
    }

    /// Makes a runtime call on this device, and converts its error.
    pub(crate) fn call<T>(
        &self,
        call: impl FnOnce(&dyn Calls, DeviceId) -> runtime::Result<T>,
    ) -> Result<T> {
        call(&*self.0.calls, self.0.id).map_err(|error| self.error(error))
    }

    /// Makes a runtime call that releases a resource. A failure is only logged, as `Drop` cannot
    /// return it.
    pub(crate) fn release(&self, call: impl FnOnce(&dyn Calls, DeviceId) -> runtime::Result) {
        self.0.release(call);
    }

    fn error(&self, error: RuntimeError) -> Error {
        let exhausted = |resource, name, limit: u32| {
            let own = describe_holders(self.runtime(), self.id(), resource);
            let owner = format!("device {}", self.ordinal());
            Error::exhausted_by(format!("{}; {own}", error.detail), owner, name, limit.into())
        };
        match error.code {
            code::OUT_OF_STREAMS => {
                exhausted(Limited::Streams, "streams", self.soc().stream_limit())
            }
            code::OUT_OF_NOTIFIES => {
                exhausted(Limited::Notifies, "notifies", self.soc().notify_limit())
            }
            code::OUT_OF_JETTIES if error.call == "RaCtxQpCreate" => {
                exhausted(Limited::Jetties, "jetties", aicpu_runtime::ub::JETTY_LIMIT)
            }
            code::UNSUPPORTED => {
                Error::Unsupported(format!("device {}: {}", self.ordinal(), error.detail))
            }
            _ => Error::runtime(self.ordinal(), error),
        }
    }

    /// Enables peer access from this device to `peer`. The peer must enable the other direction.
    pub(crate) fn enable_peer(&self, peer: PhysicalId) -> Result {
        let mut peers = self.0.peers.lock();
        if peers.contains_key(&peer) {
            return Ok(());
        }
        let master = |of| self.call(|runtime, id| runtime.master_id(id, of));
        if self.soc() != Soc::A5 && master(peer)? == master(self.physical_id())? {
            peers.insert(peer, Access::SameChip);
        } else {
            self.call(|runtime, id| runtime.set_peer_access(id, peer, true))?;
            peers.insert(peer, Access::Enabled);
        }
        Ok(())
    }

    /// After [`enable_peer`](Self::enable_peer), blocks until access works in both directions.
    pub(crate) fn wait_for_peer_access(&self, peer: PhysicalId) -> Result {
        if self.0.peers.lock().get(&peer) == Some(&Access::SameChip) {
            return Ok(());
        }
        let deadline = self.now() + PEER_ACCESS_LIMIT;
        while !self.call(|runtime, id| runtime.peer_access_ready(id, peer))? {
            if self.now() > deadline {
                let detail = format!(
                    "physical device {} was not reachable within {PEER_ACCESS_LIMIT:?}",
                    peer.0
                );
                let error = RuntimeError::new("rtGetP2PStatus", code::WAIT_TIMED_OUT, detail);
                return Err(self.error(error));
            }
            self.sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

impl Open {
    fn release(&self, call: impl FnOnce(&dyn Calls, DeviceId) -> runtime::Result) {
        // A forked child that drops its copy of a handle must not free what its parent uses.
        if !self.generation.is_inherited()
            && let Err(error) = call(&*self.calls, self.id)
        {
            tracing::warn!(device = self.id.0, "{error}");
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        for (&peer, _) in self.peers.lock().iter().filter(|peer| *peer.1 == Access::Enabled) {
            self.release(|runtime, id| runtime.set_peer_access(id, peer, false));
        }
        self.release(|runtime, id| runtime.close_device(id));
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({:?})", self.ordinal(), self.soc())
    }
}

#[cfg(test)]
mod tests {
    use super::Soc;

    #[test]
    fn chips_are_told_apart_by_name() {
        let names =
            ["Ascend910B4-1", "Ascend910_9391", "Ascend950DT_95A1", "Ascend910B", "Ascend310P3"];
        assert_eq!(
            names.map(Soc::from_name),
            [Some(Soc::A2), Some(Soc::A3), Some(Soc::A5), None, None]
        );
    }
}
