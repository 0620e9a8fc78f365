//! Registers memory for peers to access, and returns the memory that a peer has registered.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_host::custom::Registered;
use aicpu_shared::hcomm::Handle;

use super::abi::MAX_TAG_BYTES;
use super::state::channel::{CommMem, ON_DEVICE, ON_HOST};
use super::state::resources;
use crate::ffi::{Code, Result, c_str, ensure, export, non_null, write_out};
use crate::registry::{Comm, HcclComm, communicator};

/// Handles are unique in the process, so one from another communicator is always detected.
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(0x3E3_0000);

fn register(comm: &Comm, tag: &CStr, CommMem { kind, range }: CommMem) -> Result<u64> {
    let tag_fits = (1..=MAX_TAG_BYTES).contains(&tag.count_bytes());
    ensure!(tag_fits, Para, "a tag has 1 to {MAX_TAG_BYTES} bytes");
    ensure!(kind != ON_HOST, NotSupport, "tasks cannot access a peer's host memory");
    ensure!(kind == ON_DEVICE, Para, "{kind} is not a CommMemType");
    ensure!(range.address != 0, Ptr, "the address is null");
    let mut all = resources::of(comm).registered.lock();
    let tag_is_new = all.values().all(|known| known.tag() != tag);
    ensure!(tag_is_new, Para, "memory is already registered under {tag:?}");
    // SAFETY: HCCL's interface makes the program keep the memory that it registers.
    let memory = unsafe { Registered::new(comm, tag, range) };
    let memory = memory.map_err(|error| Code::Para.because(error))?;
    let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
    all.insert(handle, memory);
    Ok(handle)
}

export! { "hcomm":
    fn HcclCommMemReg(comm: HcclComm, tag: *const c_char, memory: Option<&CommMem>, handle: Option<&mut u64>) {
        write_out(handle, || register(&*communicator(comm)?, c_str("the tag", tag)?, *non_null("the memory", memory)?))
    }

    fn HcclChannelGetRemoteMems(
        comm: HcclComm, channel: Handle, count: Option<&mut u32>, memories: Option<&mut *const CommMem>, tags: Option<&mut *const usize>,
    ) {
        let (comm, count) = (communicator(comm)?, non_null("the output for the count", count)?);
        let (memories, tags) = (non_null("the output for the regions", memories)?, non_null("the output for the tags", tags)?);
        let channel = resources::channel(&comm, channel)?;
        let mut remote = channel.remote.lock();
        for new in resources::attachment(&comm)?.take_registered(&comm, &channel.end, remote.registered.len())? {
            remote.regions.push(CommMem { kind: ON_DEVICE, range: new.range() });
            remote.tags.push(new.tag().as_ptr() as usize);
            remote.registered.push(new);
        }
        (*count, *memories, *tags) = (remote.tags.len() as u32, remote.regions.as_ptr(), remote.tags.as_ptr());
        Ok(())
    }
}
