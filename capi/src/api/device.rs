//! Devices, their contexts, and the links between them.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use aicpu_host::runtime::{Calls, DeviceId, DeviceInfo, PhysicalId, Result, code};

use super::export::export;
use crate::abi;
use crate::ffi::{ensure, failure, report, write_out};
use crate::state::machine::{self, CURRENT_DEVICE, select};
use crate::state::{memory, streams};

/// A device has one context, whose handle is this plus the device's number.
const CONTEXT_BASE: u64 = 0xC0_0000;
/// The `aclrtRunMode` `ACL_HOST`.
const RUNS_ON_HOST: u32 = 1;
/// The `aclrtFloatOverflowMode` `ACL_RT_OVERFLOW_MODE_INFNAN`.
const OVERFLOW_TO_INFINITY: u32 = 1;

thread_local! {
    /// Owns the string that `aclrtGetSocName` returns.
    static SOC_NAME: RefCell<CString> = RefCell::default();
}

fn device_info(runtime: &dyn Calls, device: DeviceId) -> Result<DeviceInfo> {
    let info = runtime.open_device(device)?;
    runtime.close_device(device).map(|()| info)
}

fn context_device(runtime: &dyn Calls, context: u64) -> Result<DeviceId> {
    match context.checked_sub(CONTEXT_BASE) {
        Some(device) if device < runtime.device_count()?.into() => Ok(DeviceId(device as u32)),
        _ => Err(failure(code::NO_CONTEXT, "the handle is not a context")),
    }
}

export! {
    fn aclrtGetDeviceCount(count: Option<&mut u32>) with runtime => write_out(count, || runtime.device_count());
    fn aclrtSetDevice(device: u32) with runtime => select(runtime, device);
    // Programs also call this after `aclFinalize`, which has already closed every device.
    fn aclrtResetDevice(device: u32) => match machine::runtime() {
        Err(error) if error.code == code::NO_CONTEXT => Ok(()),
        runtime => runtime?.close_device(DeviceId(device)),
    };
    fn aclrtGetDevice(id: Option<&mut u32>) with _ => write_out(id, machine::selected_device);
    fn aclrtSynchronizeDevice() with runtime, device => streams::wait_for_device(runtime, device, None).map(drop);
    fn aclrtGetRunMode(mode: Option<&mut u32>) with _ => write_out(mode, || Ok(RUNS_ON_HOST));
    fn aclrtGetDeviceSatMode(mode: Option<&mut u32>) with _ => write_out(mode, || Ok(OVERFLOW_TO_INFINITY));
    fn aclrtSetDeviceSatMode(mode: u32) with _ => match mode {
        OVERFLOW_TO_INFINITY => Ok(()),
        _ => Err(failure(code::UNSUPPORTED, "the virtual NPU's floats always overflow to infinity")),
    };

    fn aclrtGetCurrentContext(context: Option<&mut u64>) with _, device => write_out(context, || Ok(CONTEXT_BASE + u64::from(device.0)));
    fn aclrtSetCurrentContext(context: u64) with runtime => context_device(runtime, context).map(|device| CURRENT_DEVICE.set(Some(device)));
    fn aclrtCreateContext(context: Option<&mut u64>, device: u32) with runtime => write_out(context, || select(runtime, device).map(|()| CONTEXT_BASE + u64::from(device)));
    fn aclrtDestroyContext(context: u64) with runtime => runtime.close_device(context_device(runtime, context)?);

    fn aclrtGetDeviceInfo(device: u32, attribute: u32, value: Option<&mut i64>) with runtime => write_out(value, || {
        let DeviceInfo { pod, machine, .. } = device_info(runtime, DeviceId(device))?;
        match attribute {
            abi::SUPER_POD_DEVICE_ID => Ok(pod.map_or(0, |pod| pod.device.into())),
            abi::SUPER_POD_SERVER_ID => Ok(pod.map_or(abi::NO_SERVER_ID, |pod| machine.wrapping_sub(pod.id) as i64)),
            abi::SUPER_POD_ID => Ok(pod.map_or(0, |pod| pod.id as i64)),
            abi::TOTAL_MEMORY => Ok(memory::DEVICE_BYTES as i64),
            _ => Err(failure(code::UNSUPPORTED, "the virtual NPU has only the memory's size and the attributes of a super-pod")),
        }
    });
    fn aclrtDeviceGetUuid(device: u32, uuid: Option<&mut [[u8; 8]; 2]>) with runtime => write_out(uuid, || {
        let DeviceInfo { machine, physical_id, .. } = device_info(runtime, DeviceId(device))?;
        Ok([machine, physical_id.0.into()].map(u64::to_be_bytes))
    });
    // Only an open device has a process id.
    fn aclrtGetPrimaryCtxState(device: u32, _flags: u64, is_active: Option<&mut i32>) with runtime => write_out(is_active, || {
        runtime.physical_id(DeviceId(device)).map(|_| runtime.process_id(DeviceId(device)).is_ok().into())
    });
    fn aclrtGetPhyDevIdByUserDevId(device: u32, id: Option<&mut u32>) with runtime => write_out(id, || Ok(runtime.physical_id(DeviceId(device))?.0));
    fn rtGetPairPhyDevicesInfo(own: u32, peer: u32, query: i32, kind: Option<&mut i64>) with runtime, device => write_out(kind, || {
        ensure!(query == abi::TOPOLOGY_QUERY, "of two devices, the virtual NPU gives only their link");
        let is_current = runtime.physical_id(device)?.0 == own;
        ensure!(is_current, "the virtual NPU gives only the links of the current device");
        match runtime.link(device, PhysicalId(peer)) {
            Err(error) if error.code == code::UNSUPPORTED => Ok(-1),
            link => link.map(abi::topology_code),
        }
    });
    fn rtGetPhyDeviceInfo(of: u32, module: i32, query: i32, value: Option<&mut i64>) with runtime, device => write_out(value, || {
        ensure!((module, query) == abi::MASTER_ID_QUERY, "of a physical device, the virtual NPU gives only the master id");
        runtime.master_id(device, PhysicalId(of)).map(i64::from)
    });
    fn rtEnableP2P(device: u32, peer: u32, _flags: u32) with runtime => runtime.set_peer_access(DeviceId(device), PhysicalId(peer), true);
    fn rtDisableP2P(device: u32, peer: u32) with runtime => runtime.set_peer_access(DeviceId(device), PhysicalId(peer), false);
    fn rtGetP2PStatus(device: u32, peer: u32, ready: Option<&mut u32>) with runtime => write_out(ready, || runtime.peer_access_ready(DeviceId(device), PhysicalId(peer)).map(u32::from));
    fn aclrtMemP2PMap(address: u64, bytes: u64, accessor: u32, _flags: u64) with runtime, device => runtime.map_for_peer(device, address, bytes, DeviceId(accessor));
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetSocName() -> *const c_char {
    let info = machine::runtime().and_then(|runtime| device_info(&*runtime, DeviceId(0)));
    let info = info.inspect_err(|error| report("aclrtGetSocName", &error.detail));
    let Ok(Ok(name)) = info.map(|info| CString::new(info.soc_name)) else {
        return std::ptr::null();
    };
    SOC_NAME.with_borrow_mut(|stored| {
        // A pointer that an earlier call returned must stay valid.
        if *stored != name {
            *stored = name;
        }
        stored.as_ptr()
    })
}
