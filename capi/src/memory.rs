//! Allocating, copying and filling memory.

#![allow(non_snake_case)]

use std::alloc::{self, Layout};
use std::collections::BTreeMap;

use aicpu_host::runtime::{Calls, DeviceId, Result, StreamTask, abi, code};
use parking_lot::Mutex;

use crate::exports::{export, fits};
use crate::process::{give, invalid, refusal};
use crate::staging;
use crate::streams::{Queue, queue};

const HOST_TO_HOST: u32 = 0;
const BY_ADDRESS: u32 = 4;
const HOST_TO_BUFFER_TO_DEVICE: u32 = 5;
const INSIDE_DEVICE: u32 = 6;
const BETWEEN_DEVICES: u32 = 7;
const HUGE_PAGES_ONLY: u32 = 1;
const MEMORY_KINDS: u32 = 18;

/// What a virtual device has.
const DEVICE_BYTES: u64 = 64 << 30;
/// The virtual NPU fills an allocation with junk only up to this size.
const JUNK_BYTES: u64 = 4096;
/// A copy or fill that goes through the host takes this much at a time.
const PIECE_BYTES: usize = 4 << 20;

/// The device and size of each of the caller's allocations, by address.
static ON_DEVICES: Mutex<BTreeMap<u64, (DeviceId, u64)>> = Mutex::new(BTreeMap::new());
static ON_HOST: Mutex<BTreeMap<u64, Layout>> = Mutex::new(BTreeMap::new());

pub fn forget() {
    ON_DEVICES.lock().clear();
}

fn owner(address: u64) -> Option<DeviceId> {
    let allocations = ON_DEVICES.lock();
    let (start, &(device, bytes)) = allocations.range(..=address).next_back()?;
    (address - start < bytes).then_some(device)
}

/// One end of a copy.
#[derive(Clone, Copy)]
enum Place {
    Host(u64),
    Device(DeviceId, u64),
}

impl Place {
    /// Under `aicpu launch` device addresses are another process's, and may equal ones of the host.
    fn known(address: u64) -> Option<Self> {
        let on_host = ON_HOST.lock();
        match on_host.range(..=address).next_back() {
            Some((start, layout)) if address - start < layout.size() as u64 => {
                Some(Self::Host(address))
            }
            _ => owner(address).map(|device| Self::Device(device, address)),
        }
    }

    /// What is not known to be the host's is taken for the device's, whose addresses are checked.
    fn to_fill(device: DeviceId, address: u64) -> Self {
        Self::known(address).unwrap_or(Self::Device(device, address))
    }

    /// The destination and the source, for an `aclrtMemcpyKind`.
    fn ends(device: DeviceId, to: u64, from: u64, kind: u32) -> Result<(Self, Self)> {
        let any_device = |address| Self::Device(owner(address).unwrap_or(device), address);
        let anywhere = |address| Self::known(address).unwrap_or(Self::Host(address));
        Ok(match kind {
            _ if to == 0 || from == 0 => return Err(invalid("a pointer is null")),
            HOST_TO_HOST => (Self::Host(to), Self::Host(from)),
            abi::HOST_TO_DEVICE | HOST_TO_BUFFER_TO_DEVICE => {
                (Self::Device(device, to), Self::Host(from))
            }
            abi::DEVICE_TO_HOST => (Self::Host(to), Self::Device(device, from)),
            abi::DEVICE_TO_DEVICE | INSIDE_DEVICE | BETWEEN_DEVICES => {
                (any_device(to), any_device(from))
            }
            BY_ADDRESS => (anywhere(to), anywhere(from)),
            _ => return Err(invalid(format!("{kind} is no kind of copy"))),
        })
    }
}

/// The offset and length of each piece.
fn pieces(count: usize) -> impl Iterator<Item = (u64, usize)> {
    (0..count)
        .step_by(PIECE_BYTES)
        .map(move |offset| (offset as u64, PIECE_BYTES.min(count - offset)))
}

/// # Safety
/// An end on the host is valid for `count` bytes.
unsafe fn copy(runtime: &dyn Calls, ends: (Place, Place), count: usize) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        match ends {
            (Place::Host(to), Place::Host(from)) => {
                (to as *mut u8).copy_from(from as *const u8, count);
                Ok(())
            }
            (Place::Device(device, to), Place::Host(from)) => {
                runtime.upload(device, to, std::slice::from_raw_parts(from as *const u8, count))
            }
            (Place::Host(to), Place::Device(device, from)) => {
                runtime.download(device, from, std::slice::from_raw_parts_mut(to as *mut u8, count))
            }
            (Place::Device(receiver, to), Place::Device(sender, from)) => {
                let mut piece = vec![0; count.min(PIECE_BYTES)];
                pieces(count).try_for_each(|(offset, len)| {
                    runtime.download(sender, from + offset, &mut piece[..len])?;
                    runtime.upload(receiver, to + offset, &piece[..len])
                })
            }
        }
    }
}

/// # Safety
/// As for [`copy`], until the stream has been waited for.
unsafe fn queue_copy(queue: Queue, ends: (Place, Place), count: usize) -> Result {
    let (runtime, bytes) = (queue.runtime, count as u64);
    // SAFETY: the caller's promise.
    unsafe {
        match ends {
            (Place::Device(_, destination), Place::Device(_, source)) => {
                queue.enqueue(StreamTask::Copy { destination, source, bytes, reduce: None })
            }
            (Place::Host(to), Place::Device(_, from)) => staging::receive(queue, to, from, bytes),
            (Place::Device(_, to), source @ Place::Host(from)) => {
                if staging::will_write(from..from + bytes) {
                    queue.wait(None)?;
                }
                staging::send(queue, to, bytes, |buffer| {
                    copy(runtime, (Place::Device(queue.device, buffer), source), count)
                })
            }
            (Place::Host(_), Place::Host(_)) => {
                queue.wait(None).and_then(|_| copy(runtime, ends, count))
            }
        }
    }
}

/// # Safety
/// A place on the host is valid for `count` bytes.
unsafe fn fill(runtime: &dyn Calls, place: Place, value: u8, count: usize) -> Result {
    match place {
        Place::Host(to) => {
            // SAFETY: the caller's promise.
            unsafe { (to as *mut u8).write_bytes(value, count) };
            Ok(())
        }
        Place::Device(device, to) => {
            let piece = vec![value; count.min(PIECE_BYTES)];
            pieces(count)
                .try_for_each(|(offset, len)| runtime.upload(device, to + offset, &piece[..len]))
        }
    }
}

fn allocate(runtime: &dyn Calls, device: DeviceId, bytes: u64, policy: u32) -> Result<u64> {
    let address = runtime.allocate(device, bytes)?;
    ON_DEVICES.lock().insert(address, (device, bytes));
    // The vendor's samples print such memory without writing it, and show zeros.
    if policy == HUGE_PAGES_ONLY && bytes <= JUNK_BYTES {
        runtime.upload(device, address, &vec![0; bytes as usize])?;
    }
    Ok(address)
}

export! {
    fn aclrtMalloc(address: Option<&mut u64>, bytes: u64, policy: u32) |runtime, device| give(address, || allocate(runtime, device, bytes, policy));
    fn aclrtMallocAlign32(address: Option<&mut u64>, bytes: u64, policy: u32) |runtime, device| give(address, || allocate(runtime, device, bytes, policy));
    fn aclrtFree(address: u64) |runtime, device| {
        let mut allocations = ON_DEVICES.lock();
        runtime.free(device, address).map(|()| _ = allocations.remove(&address))
    };
    fn aclrtGetMemInfo(kind: u32, free: Option<&mut u64>, total: Option<&mut u64>) |_, device| {
        if kind >= MEMORY_KINDS {
            return Err(invalid(format!("{kind} is no kind of memory")));
        }
        let used: u64 = ON_DEVICES.lock().values().filter(|(owner, _)| *owner == device).map(|(_, bytes)| bytes).sum();
        give(free, || Ok(DEVICE_BYTES - used)).and(give(total, || Ok(DEVICE_BYTES)))
    };

    fn aclrtMallocHost(address: Option<&mut u64>, bytes: usize) |_| give(address, || {
        let layout = Layout::from_size_align(bytes, 64).ok().filter(|_| bytes > 0);
        let layout = layout.ok_or_else(|| invalid(format!("{bytes} is no size for host memory")))?;
        let address = alloc::alloc(layout) as u64;
        if address == 0 {
            return Err(refusal(code::OUT_OF_MEMORY, format!("the host cannot spare {bytes} bytes")));
        }
        ON_HOST.lock().insert(address, layout);
        Ok(address)
    });
    fn aclrtFreeHost(address: u64) |runtime| {
        staging::settle(runtime)?;
        let mut on_host = ON_HOST.lock();
        let layout = *on_host.get(&address).ok_or_else(|| invalid(format!("{address:#x} is not from aclrtMallocHost")))?;
        if staging::will_write(address..address + layout.size() as u64) {
            return Err(invalid(format!("a queued copy has yet to write to {address:#x}")));
        }
        on_host.remove(&address);
        alloc::dealloc(address as *mut u8, layout);
        Ok(())
    };

    fn aclrtMemcpy(to: u64, capacity: usize, from: u64, count: usize, kind: u32) |runtime, device| match fits(count, capacity).map(|()| count)? {
        0 => Ok(()),
        _ => copy(runtime, Place::ends(device, to, from, kind)?, count),
    };
    fn aclrtMemcpyAsync(to: u64, capacity: usize, from: u64, count: usize, kind: u32, stream: u64) |runtime, device| match fits(count, capacity).map(|()| count)? {
        0 => Ok(()),
        _ => queue_copy(queue(runtime, device, stream)?, Place::ends(device, to, from, kind)?, count),
    };
    fn aclrtMemset(to: u64, capacity: usize, value: i32, count: usize) |runtime, device| {
        fits(count, capacity)?;
        fill(runtime, Place::to_fill(device, to), value as u8, count)
    };
    fn aclrtMemsetAsync(to: u64, capacity: usize, value: i32, count: usize, stream: u64) |runtime, device| {
        fits(count, capacity)?;
        let queue = queue(runtime, device, stream)?;
        match Place::to_fill(device, to) {
            _ if count == 0 => Ok(()),
            Place::Device(_, 0) => Err(invalid("a pointer is null")),
            Place::Device(..) => staging::send(queue, to, count as u64, |buffer| fill(runtime, Place::Device(device, buffer), value as u8, count)),
            host => queue.wait(None).and_then(|_| fill(runtime, host, value as u8, count)),
        }
    };
}
