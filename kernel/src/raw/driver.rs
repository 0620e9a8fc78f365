//! The driver's calls, with their status codes turned into faults.

use aicpu_shared::completion::Completion;
use aicpu_shared::control::NotifyDescriptor;
use aicpu_shared::driver::{
    self, Call, MapRequest, QueueInfo, ReportRequest, ResourceKey, property,
};
use zerocopy::FromZeros;

#[cfg(any(test, feature = "std"))]
use super::mock::{config, local_device_id, query, report_recv};
use super::platform::OPTIONAL;
use crate::{Fault, Result};

#[cfg(not(any(test, feature = "std")))]
unsafe extern "C" {
    #[link_name = "drvGetLocalDevIDByHostDevID"]
    safe fn local_device_id(physical: u32, local: &mut u32) -> i32;
    #[link_name = "halSqCqQuery"]
    safe fn query(device: u32, info: &mut QueueInfo) -> i32;
    #[link_name = "halSqCqConfig"]
    safe fn config(device: u32, info: &mut QueueInfo) -> i32;
    #[link_name = "halCqReportRecv"]
    fn report_recv(device: u32, request: &mut ReportRequest) -> i32;
}

#[inline(always)]
fn checked(call: Call, code: i32) -> Result {
    if code == driver::OK {
        return Ok(());
    }
    Err(Fault::Driver { call: call as u64, code: u64::from(code as u32) })
}

/// A device's id as its own driver knows it, which differs from its physical id.
#[derive(Clone, Copy)]
pub struct LocalDevice(u32);

impl LocalDevice {
    pub fn from_physical(physical_id: u32) -> Result<Self> {
        let mut local = 0;
        checked(Call::LocalDeviceId, local_device_id(physical_id, &mut local))?;
        Ok(Self(local))
    }

    /// A3: maps a notify on another server, and returns the address at which a 4-byte copy records
    /// it.
    pub fn map_notify(self, notify: &NotifyDescriptor) -> Result<u64> {
        let NotifyDescriptor { ts_id, id, flag, device: owner, .. } = *notify;
        let mut request =
            MapRequest { ts_id, id: id as u32, flag, owner, ..MapRequest::new_zeroed() };
        let (mut address, mut len) = (0, 0);
        let map = OPTIONAL.map.map(|map| map(self.0, &mut request, &mut address, &mut len));
        checked(Call::AddrMap, map.unwrap_or(driver::UNSUPPORTED))?;
        checked(Call::AddrMap, if len == 4 { driver::OK } else { driver::BAD_VALUE })
            .map(|()| address)
    }

    /// A2/A3: makes a stream usable from this process.
    pub fn claim_stream(self, stream_id: u32) -> Result {
        let (device, kind) = (self.0, ResourceKey::STREAM);
        restore(&mut ResourceKey { device, kind, id: stream_id, ..ResourceKey::new_zeroed() })
    }
}

/// Old drivers lack this call, and do not need it.
fn restore(key: &mut ResourceKey) -> Result {
    OPTIONAL.restore.map_or(Ok(()), |restore| checked(Call::Restore, restore(key)))
}

/// A2/A3: makes a notify usable from this process, and returns the address that records it.
pub fn claim_notify(notify: &NotifyDescriptor) -> Result<u64> {
    let NotifyDescriptor { device, ts_id, id, flag, .. } = *notify;
    let kind = ResourceKey::NOTIFY;
    let mut key = ResourceKey { device, ts_id, kind, id: id as u32, flag, spare: [0; 3] };
    restore(&mut key)?;
    checked(Call::Check, OPTIONAL.check.map_or(driver::UNSUPPORTED, |check| check(&mut key)))?;
    let mut address = 0;
    let code = OPTIONAL.info_get.map(|get| get(&mut key, 0, &mut address));
    checked(Call::InfoGet, code.unwrap_or(driver::UNSUPPORTED)).map(|()| address)
}

/// A submission queue and its completion queue.
#[derive(Clone, Copy)]
pub struct HardwareQueue {
    pub device: LocalDevice,
    pub sq_id: u32,
    pub logical_cq_id: u32,
    pub stream_id: u32,
}

impl HardwareQueue {
    /// Reads one [`property`] of the submission queue.
    pub fn query(&self, property: u32) -> Result<u64> {
        let mut info = QueueInfo::new(self.sq_id, property, 0);
        checked(Call::Query, query(self.device.0, &mut info))?;
        let high = if property == property::BASE { info.value[1] } else { 0 };
        Ok(u64::from(high) << 32 | u64::from(info.value[0]))
    }

    #[inline(always)]
    pub fn ring_doorbell(&self, tail: u32) -> Result {
        let mut info = QueueInfo::new(self.sq_id, property::TAIL, tail);
        checked(Call::Config, config(self.device.0, &mut info))
    }

    /// Takes the waiting completion entries, and returns the first failure among them.
    pub fn take_failure(&self) -> Result<Option<Completion>> {
        let mut entries = [Completion::new_zeroed(); 32];
        let mut request = ReportRequest {
            kind: ReportRequest::LOGICAL,
            cq_id: self.logical_cq_id,
            buffer: entries.as_mut_ptr() as u64,
            capacity: entries.len() as u32,
            stream_id: self.stream_id,
            task_id: ReportRequest::ANY_TASK,
            spare: [1, 0, 0, 0, 0, 0, 0, 0],
            ..ReportRequest::new_zeroed()
        };
        // SAFETY: the buffer holds `capacity` entries.
        match unsafe { report_recv(self.device.0, &mut request) } {
            driver::TIMED_OUT => return Ok(None),
            code => checked(Call::ReportRecv, code)?,
        }
        Ok(entries.iter().take(request.count as usize).copied().find(Completion::failed))
    }
}
