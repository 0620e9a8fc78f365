//! Shares memory and notifies between processes, in one server or across a super-pod.

use std::ffi::c_char;

use aicpu_host::runtime::{Importer, NotifyHandle, ProcessId, Result};

use super::{export::export, notify::side};
use crate::abi;
use crate::ffi::{c_slice, c_str, check_fits, ensure, write_out};

/// Describes an importing process in this server.
fn local_importer(process: u32) -> Importer {
    Importer { process: ProcessId(process), pod_device: None }
}

/// Reads a list of importing processes in other servers.
///
/// # Safety
/// `servers` is null, or points to `count` items. The same holds for the list in each item.
unsafe fn pod_importers(servers: *const abi::ServerPid, count: usize) -> Result<Vec<Importer>> {
    let mut importers = Vec::new();
    // SAFETY: the caller guarantees it.
    for server in unsafe { c_slice(servers, count) }? {
        let importer = |&id| Importer { process: ProcessId(id), pod_device: Some(server.sdid) };
        // SAFETY: the caller guarantees it.
        importers.extend(unsafe { c_slice(server.pids, server.len) }?.iter().map(importer));
    }
    Ok(importers)
}

/// Writes the key that `export` returns to the caller's buffer, as a C string.
///
/// # Safety
/// `buffer` is null, or has room for `capacity` bytes.
unsafe fn write_key(
    buffer: *mut u8,
    capacity: usize,
    export: impl Fn() -> Result<String>,
) -> Result {
    check_fits(abi::KEY_BYTES, if buffer.is_null() { 0 } else { capacity })?;
    let key = export()? + "\0";
    // SAFETY: the caller guarantees it, and the key has just been checked to fit.
    check_fits(key.len(), capacity).map(|()| unsafe { buffer.copy_from(key.as_ptr(), key.len()) })
}

export! {
    fn aclrtDeviceGetBareTgid(id: Option<&mut u32>) with runtime, device => write_out(id, || Ok(runtime.process_id(device)?.0));
    fn aclrtPointerGetAttributes(_address: u64, attributes: Option<&mut abi::PointerAttributes>) with _, device => {
        write_out(attributes, || Ok(abi::PointerAttributes { location_id: device.0, location_type: abi::LOCATED_ON_DEVICE, page_size: 4096, reserved: [0; 4] }))
    };

    fn aclrtIpcMemGetExportKey(address: u64, bytes: u64, key: *mut u8, capacity: usize, flags: u64) with runtime, device => write_key(key, capacity, || {
        ensure!(flags == 0 && address.is_multiple_of(4096), "the virtual NPU exports from the start of a page, and always with an allow-list");
        Ok(runtime.export_memory(device, address, bytes)?.key)
    });
    fn aclrtIpcMemSetImportPid(key: *const c_char, importers: *const u32, count: usize) with runtime, device => {
        let key = c_str(key)?;
        c_slice(importers, count)?.iter().try_for_each(|&id| runtime.allow_memory(device, key, local_importer(id)))
    };
    fn aclrtIpcMemImportPidInterServer(key: *const c_char, servers: *const abi::ServerPid, count: usize) with runtime, device => {
        let key = c_str(key)?;
        pod_importers(servers, count)?.into_iter().try_for_each(|importer| runtime.allow_memory(device, key, importer))
    };
    fn aclrtIpcMemImportByKey(address: Option<&mut u64>, key: *const c_char, _flags: u64) with runtime, device => {
        write_out(address, || runtime.import_memory(device, c_str(key)?))
    };
    fn aclrtIpcMemClose(key: *const c_char) with runtime, device => runtime.close_memory(device, c_str(key)?);

    fn aclrtNotifyGetExportKey(notify: u64, key: *mut u8, capacity: usize, _flags: u64) with runtime, device => {
        write_key(key, capacity, || runtime.export_notify(device, NotifyHandle(notify)))
    };
    fn aclrtNotifySetImportPid(notify: u64, importers: *const u32, count: usize) with runtime, device => {
        c_slice(importers, count)?.iter().try_for_each(|&id| runtime.allow_notify(device, NotifyHandle(notify), local_importer(id)))
    };
    fn aclrtNotifySetImportPidInterServer(notify: u64, servers: *const abi::ServerPid, count: usize) with runtime, device => {
        pod_importers(servers, count)?.into_iter().try_for_each(|importer| runtime.allow_notify(device, NotifyHandle(notify), importer))
    };
    fn aclrtNotifyImportByKey(notify: Option<&mut u64>, key: *const c_char, flags: u64) with runtime, device => {
        write_out(notify, || Ok(runtime.import_notify(device, c_str(key)?, side(flags))?.0))
    };
}
