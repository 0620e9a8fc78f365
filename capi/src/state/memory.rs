//! The program's allocations, on the devices and on the host.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;

use aicpu_host::runtime::{Calls, DeviceId, Result, code};
use parking_lot::Mutex;

use super::{mappings, staging};
use crate::ffi::{ensure, failure, invalid};

/// The memory size that a virtual device reports.
pub const DEVICE_BYTES: u64 = 64 << 30;
/// `ACL_MEM_MALLOC_HUGE_ONLY`.
const HUGE_PAGES_ONLY: u32 = 1;
/// The virtual NPU fills a new allocation with junk only up to this size.
const JUNK_BYTES: u64 = 4096;

/// The device and size of each device allocation, by address.
static ON_DEVICES: Mutex<BTreeMap<u64, (DeviceId, u64)>> = Mutex::new(BTreeMap::new());
static ON_HOST: Mutex<BTreeMap<u64, Layout>> = Mutex::new(BTreeMap::new());

/// Forgets the device allocations. Host allocations outlive the virtual NPU.
pub fn clear() {
    ON_DEVICES.lock().clear();
    mappings::clear();
}

/// Returns the device on which `aclrtMalloc` allocated `address`, if it did.
pub fn device_of(address: u64) -> Option<DeviceId> {
    let (&start, &(device, bytes)) = ON_DEVICES.lock().range(..=address).next_back()?;
    (address - start < bytes).then_some(device)
}

/// Whether `address` lies in an allocation from `aclrtMallocHost`.
pub fn is_on_host(address: u64) -> bool {
    let contains = |(start, layout): (&u64, &Layout)| address - start < layout.size() as u64;
    ON_HOST.lock().range(..=address).next_back().is_some_and(contains)
}

pub fn allocated_bytes(device: DeviceId) -> u64 {
    ON_DEVICES.lock().values().filter(|(owner, _)| *owner == device).map(|(_, bytes)| bytes).sum()
}

pub fn allocate(runtime: &dyn Calls, device: DeviceId, bytes: u64, policy: u32) -> Result<u64> {
    let address = match mappings::is_enabled() {
        true => mappings::allocate(runtime, device, bytes),
        false => runtime.allocate(device, bytes),
    }?;
    ON_DEVICES.lock().insert(address, (device, bytes));
    // The vendor's samples print such memory without writing it, and expect zeros.
    if policy == HUGE_PAGES_ONLY && bytes <= JUNK_BYTES {
        runtime.upload(device, address, &vec![0; bytes as usize])?;
    }
    Ok(address)
}

pub fn free(runtime: &dyn Calls, device: DeviceId, address: u64) -> Result {
    let mut allocations = ON_DEVICES.lock();
    runtime.free(device, address)?;
    allocations.remove(&address);
    mappings::remove(address);
    Ok(())
}

pub fn allocate_host(bytes: usize) -> Result<u64> {
    let layout = Layout::from_size_align(bytes, 64).ok().filter(|_| bytes > 0);
    let layout = layout.ok_or_else(|| invalid(format!("{bytes} is not a valid size")))?;
    // SAFETY: the size is not zero.
    let address = unsafe { alloc::alloc(layout) } as u64;
    if address == 0 {
        return Err(failure(code::OUT_OF_MEMORY, format!("the host cannot spare {bytes} bytes")));
    }
    ON_HOST.lock().insert(address, layout);
    Ok(address)
}

/// Frees host memory, unless a queued copy will still write to it.
///
/// # Safety
/// The program does not use the allocation afterwards.
pub unsafe fn free_host(runtime: &dyn Calls, address: u64) -> Result {
    staging::complete_finished(runtime)?;
    let mut on_host = ON_HOST.lock();
    let unknown = || invalid(format!("{address:#x} is not from aclrtMallocHost"));
    let layout = *on_host.get(&address).ok_or_else(unknown)?;
    let in_use = staging::will_write(address..address + layout.size() as u64);
    ensure!(!in_use, "a queued copy has yet to write to {address:#x}");
    on_host.remove(&address);
    // SAFETY: `allocate_host` made it with this layout, and it is no longer in the table.
    unsafe { alloc::dealloc(address as *mut u8, layout) };
    Ok(())
}
