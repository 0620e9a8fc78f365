//! Device memory that this process has mapped, so that stand-in compute works on it in place.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aicpu_host::runtime::{Calls, DeviceId, Result, code};
use memmap2::MmapRaw;
use parking_lot::RwLock;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::ffi::{failure, invalid};

static ENABLED: AtomicBool = AtomicBool::new(false);
/// Each mapping, by its device address.
static MAPPINGS: RwLock<BTreeMap<u64, MmapRaw>> = RwLock::new(BTreeMap::new());

/// Makes the program's later allocations mapped ones. It also marks the program as a PyTorch job,
/// for which the calls that ask [`is_enabled`] behave differently.
pub fn enable() {
    ENABLED.store(true, Relaxed);
}

/// Whether the program uses stand-in compute.
pub fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

/// Allocates in an anonymous file, which the virtual NPU's process opens through `/proc`.
pub fn allocate(runtime: &dyn Calls, device: DeviceId, bytes: u64) -> Result<u64> {
    let failed = |error| failure(code::OUT_OF_MEMORY, format!("the host cannot map it: {error}"));
    let file = memfd_create("aicpu", MemfdFlags::CLOEXEC).map_err(|error| failed(error.into()))?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    let address = runtime.allocate_shared(device, bytes, &path)?;
    let mapping = MmapRaw::map_raw(&File::from(file)).map_err(failed);
    let mapping = mapping.inspect_err(|_| _ = runtime.free(device, address))?;
    MAPPINGS.write().insert(address, mapping);
    Ok(address)
}

pub fn remove(address: u64) {
    MAPPINGS.write().remove(&address);
}

pub fn clear() {
    MAPPINGS.write().clear();
}

/// Returns where this process sees a range of device memory.
pub fn on_host(address: u64, bytes: u64) -> Result<*mut u8> {
    let mappings = MAPPINGS.read();
    let found = mappings.range(..=address).next_back().and_then(|(start, mapping)| {
        let offset = address - start;
        let fits = offset.checked_add(bytes)? <= mapping.len() as u64;
        fits.then(|| mapping.as_mut_ptr().wrapping_add(offset as usize))
    });
    found.ok_or_else(|| {
        invalid(format!(
            "{bytes} bytes at {address:#x} are not in memory that this process has mapped"
        ))
    })
}
