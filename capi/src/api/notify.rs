//! Notifies and count notifies. `ipc` shares them between processes.

use std::collections::BTreeMap;

use aicpu_host::runtime::{CountNotifyHandle, NotifyHandle, Side, StreamTask, code};
use aicpu_shared::Timeout;
use parking_lot::Mutex;

use super::export::export;
use crate::abi::{self, NotifyPhyInfo};
use crate::ffi::{c_slice, failure, write_out};
use crate::state::machine::name_holders;
use crate::state::streams::resolve;

/// The id of each count notify, by handle. The runtime returns an id only when it creates one.
static COUNT_NOTIFY_IDS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

/// Decodes from a notify's flags whether the host or the device will use it.
pub fn side(flags: u64) -> Side {
    if flags & abi::NOTIFY_DEVICE_ONLY != 0 { Side::Device } else { Side::Host }
}

export! {
    fn aclrtCreateNotify(notify: Option<&mut u64>, flags: u64) with runtime, device => write_out(notify, || {
        Ok(runtime.create_notify(device, side(flags)).map_err(|error| name_holders(device, error))?.0)
    });
    fn aclrtDestroyNotify(notify: u64) with runtime, device => runtime.destroy_notify(device, NotifyHandle(notify));
    fn aclrtGetNotifyId(notify: u64, id: Option<&mut u32>) with runtime, device => write_out(id, || runtime.notify_id(device, NotifyHandle(notify)));
    fn aclrtRecordNotify(notify: u64, stream: u64) with runtime, device => resolve(runtime, device, stream)?.enqueue(StreamTask::Record(NotifyHandle(notify)));
    fn aclrtWaitAndResetNotify(notify: u64, stream: u64, seconds: u32) with runtime, device => {
        resolve(runtime, device, stream)?.enqueue(StreamTask::Wait(NotifyHandle(notify), Timeout::from_wire(seconds)))
    };
    fn aclrtNotifyBatchReset(notifies: *const u64, count: usize) with runtime, device => {
        runtime.reset_notifies(device, &Vec::from_iter(c_slice(notifies, count)?.iter().copied().map(NotifyHandle)))
    };
    fn rtNotifyGetPhyInfoExt(notify: u64, info: Option<&mut NotifyPhyInfo>) with runtime, device => write_out(info, || {
        let (location, id) = (runtime.notify_location(device, NotifyHandle(notify))?, runtime.notify_id(device, NotifyHandle(notify))?);
        Ok(NotifyPhyInfo { phy_id: location.owner.0, ts_id: location.ts_id, shared_id: id, flag: location.flag, ..NotifyPhyInfo::default() })
    });
    fn rtGetNotifyAddress(notify: u64, address: Option<&mut u64>) with runtime, device => write_out(address, || runtime.notify_address(device, NotifyHandle(notify)));

    fn aclrtCntNotifyCreate(notify: Option<&mut u64>, _flags: u64) with runtime, device => write_out(notify, || {
        let (CountNotifyHandle(handle), id) = runtime.create_count_notify(device)?;
        COUNT_NOTIFY_IDS.lock().insert(handle, id);
        Ok(handle)
    });
    fn aclrtCntNotifyGetId(notify: u64, id: Option<&mut u32>) with _ => {
        write_out(id, || COUNT_NOTIFY_IDS.lock().get(&notify).copied().ok_or_else(|| failure(code::BAD_HANDLE, "the handle is not a count notify")))
    };
    fn aclrtCntNotifyDestroy(notify: u64) with runtime, device => {
        COUNT_NOTIFY_IDS.lock().remove(&notify);
        runtime.destroy_count_notify(device, CountNotifyHandle(notify))
    };
}
