//! The `Hcomm*` primitives for host threads.
//!
//! Each task is submitted at once, even inside a batch. A kernel launch between two tasks goes
//! straight to the stream, so holding the tasks back would reorder them around it.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::sync::Arc;

use aicpu_host::{Fault, ThreadId, Timeout, custom};
use aicpu_shared::hcomm::{Handle, reduction, timeout};

use super::state::channel::Channel;
use super::state::resources::{self, attachment};
use crate::ffi::{Code, Result, c_str, ensure, export};
use crate::registry::{Comm, handle_by_name};

thread_local! {
    static OPEN_BATCH: RefCell<Option<CString>> = const { RefCell::new(None) };
    static NOTIFY_TIMEOUT: Cell<Option<Timeout>> = const { Cell::new(None) };
}

/// What a transfer does: it copies bytes, or reduces elements into the destination.
enum Payload {
    Copy(u64),
    Reduce { count: u64, data_type: u32, op: u32 },
}

/// The end of a transfer that is in a peer's memory: the channel to the peer, and the address.
type Remote = (Handle, u64);

fn transfer(thread: Handle, to: u64, from: u64, remote: Option<Remote>, what: Payload) -> Result {
    let (comm, thread) = resources::thread(thread)?;
    ensure!(to != 0 && from != 0, Ptr, "an address is null");
    let (bytes, reduce) = match what {
        Payload::Copy(bytes) => (bytes, None),
        Payload::Reduce { count, data_type, op } => match reduction(count, data_type, op) {
            Ok((data_type, op, bytes)) => (bytes, Some((data_type, op))),
            Err(fault @ Fault::UnsupportedReduce { .. }) => Err(Code::NotSupport.because(fault))?,
            Err(fault) => Err(Code::Para.because(fault))?,
        },
    };
    if let Some((channel, address)) = remote {
        host_channel(&comm, channel)?.check_access(address, bytes)?;
    }
    // SAFETY: a peer's range has just been checked, and the C program answers for its own.
    Ok(unsafe { custom::transfer(&comm, thread, [to, from], bytes, reduce, remote.is_none()) }?)
}

fn host_channel(comm: &Comm, handle: Handle) -> Result<Arc<Channel>> {
    let channel = resources::channel(comm, handle)?;
    ensure!(handle.is_host_channel(), NotFound, "only kernels can use an AICPU engine's channel");
    Ok(channel)
}

fn channel_notify(channel: &Channel, index: u32) -> Result<usize> {
    let (index, count) = (u64::from(index), channel.end.notifies() as u64);
    ensure!(index < count, Para, "{}", Fault::NoSuchChannelNotify { index, count });
    Ok(index as usize)
}

fn require_notify(comm: &Comm, thread: ThreadId, index: u32) -> Result {
    let (index, count) = (u64::from(index), u64::from(comm.threads().notifies(thread)?));
    ensure!(index < count, Ptr, "{}", Fault::NoSuchNotify { index, count });
    Ok(())
}

fn wait(thread: Handle, index: u32, timeout: Option<Timeout>) -> Result {
    let (comm, thread) = resources::thread(thread)?;
    require_notify(&comm, thread, index)?;
    let timeout = timeout.unwrap_or_else(|| comm.launch_context().notify_timeout());
    Ok(attachment(&comm)?.wait(&comm, thread, index, timeout)?)
}

/// # Safety
/// `tag` points to a C string, or is null, which stands for the default tag.
unsafe fn batch_tag(tag: *const c_char) -> CString {
    // SAFETY: the caller guarantees it.
    unsafe { c_str("the tag", tag) }.unwrap_or_default().into()
}

export! { "hcomm":
    fn HcommLocalCopyOnThread(thread: Handle, to: u64, from: u64, bytes: u64) {
        transfer(thread, to, from, None, Payload::Copy(bytes))
    }

    fn HcommLocalReduceOnThread(thread: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        transfer(thread, to, from, None, Payload::Reduce { count, data_type, op })
    }

    fn HcommWriteOnThread(thread: Handle, channel: Handle, to: u64, from: u64, bytes: u64) {
        transfer(thread, to, from, Some((channel, to)), Payload::Copy(bytes))
    }

    fn HcommWriteReduceOnThread(thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        transfer(thread, to, from, Some((channel, to)), Payload::Reduce { count, data_type, op })
    }

    fn HcommReadOnThread(thread: Handle, channel: Handle, to: u64, from: u64, bytes: u64) {
        transfer(thread, to, from, Some((channel, from)), Payload::Copy(bytes))
    }

    fn HcommReadReduceOnThread(thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        transfer(thread, to, from, Some((channel, from)), Payload::Reduce { count, data_type, op })
    }

    fn HcommThreadNotifyRecordOnThread(thread: Handle, target: Handle, index: u32) {
        let ((comm, thread), (_, target)) = (resources::thread(thread)?, resources::thread(target)?);
        require_notify(&comm, target, index)?;
        Ok(attachment(&comm)?.record(&comm, thread, target, index)?)
    }

    fn HcommThreadNotifyWaitOnThread(thread: Handle, index: u32, seconds: u32) {
        wait(thread, index, Some(Timeout::from_wire(seconds)))
    }

    fn HcommThreadNotifyWaitOnThreadWithDefaultTimeout(thread: Handle, index: u32) {
        wait(thread, index, NOTIFY_TIMEOUT.get())
    }

    fn HcommChannelNotifyRecordOnThread(thread: Handle, channel: Handle, index: u32) {
        let (comm, thread) = resources::thread(thread)?;
        let channel = host_channel(&comm, channel)?;
        Ok(channel.end.record(&comm, thread, channel_notify(&channel, index)?)?)
    }

    fn HcommChannelNotifyWaitOnThread(thread: Handle, channel: Handle, index: u32, seconds: u32) {
        let (comm, thread) = resources::thread(thread)?;
        let channel = host_channel(&comm, channel)?;
        Ok(channel.end.wait(&comm, thread, channel_notify(&channel, index)?, Timeout::from_wire(seconds))?)
    }

    fn HcommChannelFenceOnThread(thread: Handle, channel: Handle) {
        // On a mapped link each task finishes before the next starts, so only the handles need checking.
        host_channel(&resources::thread(thread)?.0, channel).map(drop)
    }

    fn HcommSetNotifyWaitTimeOut(seconds: f32) {
        let timeout = timeout(seconds).ok_or_else(|| Code::Para.because(format!("{seconds} s is not a valid timeout")))?;
        NOTIFY_TIMEOUT.set(Some(timeout));
        Ok(())
    }

    // Host threads need no lock, so these only check the name.
    fn HcommAcquireComm(name: *const c_char) {
        handle_by_name(c_str("the name", name)?).map(drop)
    }

    fn HcommReleaseComm(name: *const c_char) {
        c_str("the name", name).map(drop)
    }

    fn HcommBatchModeStart(tag: *const c_char) {
        OPEN_BATCH.set(Some(batch_tag(tag)));
        Ok(())
    }

    fn HcommBatchModeEnd(tag: *const c_char) {
        let tag = batch_tag(tag);
        if let Some(open) = OPEN_BATCH.with_borrow(|open| open.clone().filter(|open| *open != tag)) {
            return Err(Code::Para.because(format!("batch {open:?} cannot end under the tag {tag:?}")));
        }
        OPEN_BATCH.set(None);
        Ok(())
    }
}
