//! The synchronization objects of a device: notifies, events and count notifies.

use std::sync::Arc;

use aicpu_shared::control::NotifyDescriptor;

use super::handle::Device;
use super::holders::Limited;
use crate::runtime::{CountNotifyHandle, EventHandle, NotifyHandle, Side};
use crate::{Error, Result, Soc};

/// A one-bit flag that one queue records and another waits for, or an import of another device's.
#[derive(Debug)]
pub struct Notify {
    device: Device,
    pub handle: NotifyHandle,
    pub id: u32,
    /// The IPC key, if the notify has been exported.
    pub key: Option<String>,
    imported: bool,
    /// For an import from this process, the original notify, which must outlive the import.
    exporter: Option<Arc<Notify>>,
}

impl Notify {
    /// Creates a notify that `side` waits for. On A2 and A3 every notify is exported, as the
    /// vendor's are.
    pub fn new(device: &Device, side: Side) -> Result<Arc<Self>> {
        Self::create(device, side, device.soc() != Soc::A5)
    }

    pub fn create(device: &Device, side: Side, exported: bool) -> Result<Arc<Self>> {
        let handle = device.call(|runtime, id| runtime.create_notify(id, side))?;
        let mut notify = Self::over(device, handle);
        device.count(Limited::Notifies, 1);
        if exported {
            notify.key = Some(device.call(|runtime, id| runtime.export_notify(id, handle))?);
        }
        notify.with_id()
    }

    fn over(device: &Device, handle: NotifyHandle) -> Self {
        Self { device: device.clone(), handle, id: 0, key: None, imported: false, exporter: None }
    }

    /// Reads the id last, because an export may change it.
    fn with_id(mut self) -> Result<Arc<Self>> {
        self.id = self.device.call(|runtime, id| runtime.notify_id(id, self.handle))?;
        Ok(Arc::new(self))
    }

    pub fn import(
        device: &Device,
        key: &str,
        side: Side,
        exporter: Option<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let handle = device.call(|runtime, id| runtime.import_notify(id, key, side))?;
        let mut notify = Self::over(device, handle);
        (notify.imported, notify.exporter) = (true, exporter);
        notify.with_id()
    }

    /// Whether the runtime can clear it. An A5 refuses that for a notify that is shared.
    pub fn can_be_reset(&self) -> bool {
        self.device.soc() != Soc::A5 || self.key.is_none() && !self.imported
    }

    /// Clears these notifies of `device`, which nothing may be about to record.
    pub fn reset_all(device: &Device, notifies: &[Arc<Self>]) -> Result {
        let handles = Vec::from_iter(notifies.iter().map(|notify| notify.handle));
        // The runtime refuses an empty list.
        if handles.is_empty() {
            Ok(())
        } else {
            device.call(|runtime, id| runtime.reset_notifies(id, &handles))
        }
    }

    /// Describes this notify to the kernel on the device `user`. `rank` is the rank that owns it.
    pub fn descriptor(&self, user: &Device, rank: u32) -> Result<NotifyDescriptor> {
        let device = self.device.physical_id().0;
        let mut descriptor =
            NotifyDescriptor { id: self.id.into(), address: 0, device, ts_id: 0, rank, flag: 0 };
        if user.soc() != Soc::A5 {
            let location = user.call(|runtime, id| runtime.notify_location(id, self.handle))?;
            (descriptor.device, descriptor.ts_id, descriptor.flag) =
                (location.owner.0, location.ts_id, location.flag);
        } else if self.imported || user.id() != self.device.id() {
            descriptor.address =
                user.call(|runtime, id| runtime.notify_address(id, self.handle))?;
        }
        Ok(descriptor)
    }
}

impl Drop for Notify {
    fn drop(&mut self) {
        // An import uses none of the device's own notifies.
        self.device.count(Limited::Notifies, if self.imported { 0 } else { -1 });
        self.device.release(|runtime, id| runtime.destroy_notify(id, self.handle));
    }
}

/// Marks a position in one stream, which another stream or the host can wait for.
pub struct Event {
    device: Device,
    pub handle: EventHandle,
}

impl Event {
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let handle = device.call(|runtime, id| runtime.create_event(id))?;
        Ok(Arc::new(Self { device: device.clone(), handle }))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.device.release(|runtime, id| runtime.destroy_event(id, self.handle));
    }
}

/// A 32-bit counter that an A5's queues record and wait on.
/// Pass it to a kernel with [`KernelCall::count_notify`](crate::KernelCall::count_notify).
#[derive(Clone, Debug)]
pub struct CountNotify(pub(crate) Arc<Counter>);

#[derive(Debug)]
pub struct Counter {
    pub device: Device,
    handle: CountNotifyHandle,
    pub id: u32,
}

impl Device {
    /// Creates a count notify, which starts at 0.
    pub fn count_notify(&self) -> Result<CountNotify> {
        if self.soc() != Soc::A5 {
            return Err(Error::Unsupported(format!(
                "count notifies exist only on A5, and this is {self:?}"
            )));
        }
        let (handle, id) = self.call(|runtime, id| runtime.create_count_notify(id))?;
        Ok(CountNotify(Arc::new(Counter { device: self.clone(), handle, id })))
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.device.release(|runtime, id| runtime.destroy_count_notify(id, self.handle));
    }
}
