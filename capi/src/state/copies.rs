//! Copies and fills memory, either at once or in stream order.

use std::ops::Range;
use std::slice;

use aicpu_host::runtime::{Calls, DeviceId, Result, StreamTask};

use super::memory;
use super::staging::{self, StagedCopy};
use super::streams::AclStream;
use crate::abi;
use crate::ffi::{ensure, invalid};
use Location::{Device, Host};

/// The values of `aclrtMemcpyKind` that [`abi`] does not have.
const HOST_TO_HOST: u32 = 0;
const BY_ADDRESS: u32 = 4;
const HOST_TO_BUFFER_TO_DEVICE: u32 = 5;
const INSIDE_DEVICE: u32 = 6;
const BETWEEN_DEVICES: u32 = 7;

/// A copy that goes through the host moves this much at a time.
const CHUNK_BYTES: usize = 4 << 20;

/// An address, and whose memory it is in.
#[derive(Clone, Copy)]
pub enum Location {
    Host(u64),
    Device(DeviceId, u64),
}

impl Location {
    /// Looks an address up in the program's allocations. The host's are searched first: under
    /// `aicpu launch`, device addresses belong to another process and may equal host addresses.
    fn find(address: u64) -> Option<Self> {
        let on_host = memory::is_on_host(address).then_some(Host(address));
        on_host.or_else(|| Some(Device(memory::device_of(address)?, address)))
    }

    /// Locates the destination of a fill. An unknown address is taken to be on `device`, because
    /// device addresses are checked before they are written.
    pub fn of_fill(device: DeviceId, address: u64) -> Self {
        Self::find(address).unwrap_or(Device(device, address))
    }

    /// Locates the destination and the source of a copy, given its `aclrtMemcpyKind`.
    pub fn of_copy(device: DeviceId, to: u64, from: u64, kind: u32) -> Result<(Self, Self)> {
        ensure!(to != 0 && from != 0, "a pointer is null");
        let any_device = |address| Device(memory::device_of(address).unwrap_or(device), address);
        let anywhere = |address| Self::find(address).unwrap_or(Host(address));
        Ok(match kind {
            HOST_TO_HOST => (Host(to), Host(from)),
            abi::HOST_TO_DEVICE | HOST_TO_BUFFER_TO_DEVICE => (Device(device, to), Host(from)),
            abi::DEVICE_TO_HOST => (Host(to), Device(device, from)),
            abi::DEVICE_TO_DEVICE | INSIDE_DEVICE | BETWEEN_DEVICES => {
                (any_device(to), any_device(from))
            }
            BY_ADDRESS => (anywhere(to), anywhere(from)),
            _ => return Err(invalid(format!("{kind} is not an aclrtMemcpyKind"))),
        })
    }
}

/// Splits `count` bytes into chunks, and returns the offset and length of each.
fn chunks(count: usize) -> impl Iterator<Item = (u64, usize)> {
    (0..count).step_by(CHUNK_BYTES).map(move |at| (at as u64, CHUNK_BYTES.min(count - at)))
}

/// Copies `count` bytes at once. `ends` is the destination and the source.
///
/// # Safety
/// An end that is on the host is valid for `count` bytes.
pub unsafe fn copy(runtime: &dyn Calls, ends: (Location, Location), count: usize) -> Result {
    // SAFETY: the caller guarantees it.
    unsafe {
        match ends {
            (Host(to), Host(from)) => (to as *mut u8).copy_from(from as *const u8, count),
            (Device(device, to), Host(from)) => {
                runtime.upload(device, to, slice::from_raw_parts(from as *const u8, count))?
            }
            (Host(to), Device(device, from)) => {
                runtime.download(device, from, slice::from_raw_parts_mut(to as *mut u8, count))?
            }
            (Device(receiver, to), Device(sender, from)) => {
                let mut chunk = vec![0; count.min(CHUNK_BYTES)];
                for (offset, len) in chunks(count) {
                    runtime.download(sender, from + offset, &mut chunk[..len])?;
                    runtime.upload(receiver, to + offset, &chunk[..len])?;
                }
            }
        }
    }
    Ok(())
}

/// Sets `count` bytes to `value` at once.
///
/// # Safety
/// A location on the host is valid for `count` bytes.
pub unsafe fn fill(runtime: &dyn Calls, to: Location, value: u8, count: usize) -> Result {
    match to {
        // SAFETY: the caller guarantees it.
        Host(to) => unsafe { (to as *mut u8).write_bytes(value, count) },
        Device(device, to) => runtime.fill(device, to, value, count as u64)?,
    }
    Ok(())
}

/// Like [`copy`], in stream order.
///
/// # Safety
/// An end that is on the host stays valid for `count` bytes until the stream has been waited for.
pub unsafe fn copy_async(stream: AclStream, ends: (Location, Location), count: usize) -> Result {
    let (runtime, bytes) = (stream.runtime, count as u64);
    // SAFETY: the caller guarantees it.
    unsafe {
        match ends {
            (Device(_, destination), Device(_, source)) => {
                stream.enqueue(StreamTask::Copy { destination, source, bytes, reduce: None })
            }
            (Host(to), Device(_, from)) => {
                enqueue_staged(stream, bytes, to..to + bytes, |buffer| Ok([buffer, from]))
            }
            (Device(_, to), Host(from)) => {
                // The source is read now, so an earlier copy into it must have finished.
                if staging::will_write(from..from + bytes) {
                    stream.wait(None)?;
                }
                enqueue_staged(stream, bytes, 0..0, |buffer| {
                    copy(runtime, (Device(stream.device, buffer), Host(from)), count)?;
                    Ok([to, buffer])
                })
            }
            (Host(_), Host(_)) => stream.wait(None).and_then(|_| copy(runtime, ends, count)),
        }
    }
}

/// Like [`fill`], in stream order.
///
/// # Safety
/// A location on the host is valid for `count` bytes.
pub unsafe fn fill_async(stream: AclStream, to: Location, value: u8, count: usize) -> Result {
    // SAFETY: the caller guarantees it.
    unsafe {
        match to {
            _ if count == 0 => Ok(()),
            Device(_, 0) => Err(invalid("a pointer is null")),
            Device(_, to) => enqueue_staged(stream, count as u64, 0..0, |buffer| {
                fill(stream.runtime, Device(stream.device, buffer), value, count)?;
                Ok([to, buffer])
            }),
            Host(_) => stream.wait(None).and_then(|_| fill(stream.runtime, to, value, count)),
        }
    }
}

/// Queues a copy to or from a temporary device buffer. `prepare` gets the buffer's address, and
/// returns the copy's destination and source. Afterwards the buffer is written to the addresses in
/// `host`, if there are any.
///
/// # Safety
/// The addresses in `host` stay writable until the stream has been waited for.
unsafe fn enqueue_staged(
    stream: AclStream,
    bytes: u64,
    host: Range<u64>,
    prepare: impl FnOnce(u64) -> Result<[u64; 2]>,
) -> Result {
    let AclStream { runtime, device, handle } = stream;
    staging::complete_on(runtime, device, handle)?;
    let done = runtime.create_event(device)?;
    let buffer =
        runtime.allocate(device, bytes).inspect_err(|_| _ = runtime.destroy_event(device, done))?;
    let staged = StagedCopy { device, stream: handle, buffer, done, host };
    prepare(buffer)
        .map(|[destination, source]| StreamTask::Copy { destination, source, bytes, reduce: None })
        .and_then(|copy| stream.enqueue(copy))
        .and_then(|()| stream.enqueue(StreamTask::RecordEvent(done)))
        .inspect_err(|_| _ = staged.release(runtime))?;
    // SAFETY: the caller guarantees it.
    unsafe { staged.track() };
    Ok(())
}
