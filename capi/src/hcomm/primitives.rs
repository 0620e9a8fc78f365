//! The `Hcomm*` primitives for host threads.
//!
//! Their tasks leave at once, in a batch too: a kernel launch between two of them goes straight to
//! the stream, and must keep its place.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::sync::Arc;

use aicpu_host::custom;
use aicpu_host::{Fault, ThreadId, Timeout};
use aicpu_shared::control::CHANNEL_NOTIFIES;
use aicpu_shared::hcomm::{Handle, reduction, timeout};

use super::memories::Channel;
use super::resources::{self, attachment};
use crate::hccl::{Code, Comm, Result, export_hccl, present, text, unsupported_hccl};

thread_local! {
    static OPEN_BATCH: RefCell<Option<CString>> = const { RefCell::new(None) };
    static NOTIFY_TIMEOUT: Cell<Option<Timeout>> = const { Cell::new(None) };
}

/// How much a transfer moves.
enum Amount {
    Bytes(u64),
    Reduced { count: u64, data_type: u32, op: u32 },
}

/// Which end of a transfer is in a peer's memory.
enum Way {
    Local,
    Write(Handle),
    Read(Handle),
}

fn transfer(thread: Handle, way: Way, [destination, source]: [u64; 2], amount: Amount) -> Result {
    let (comm, thread) = resources::thread(thread)?;
    present("an address", (destination != 0 && source != 0).then_some(()))?;
    let (bytes, reduce) = match amount {
        Amount::Bytes(bytes) => (bytes, None),
        Amount::Reduced { count, data_type, op } => match reduction(count, data_type, op) {
            Ok((data_type, op, bytes)) => (bytes, Some((data_type, op))),
            Err(fault @ Fault::UnsupportedReduce { .. }) => {
                return Err(Code::NotSupport.because(fault));
            }
            Err(fault) => return Err(Code::Para.because(fault)),
        },
    };
    let remote = match way {
        Way::Local => None,
        Way::Write(channel) => Some((channel, destination)),
        Way::Read(channel) => Some((channel, source)),
    };
    if let Some((channel, address)) = remote
        && !host_channel(&comm, channel)?.reaches(address, bytes)
    {
        return Err(Code::Para.because(format!(
            "{bytes} bytes at {address:#x} are not in the peer's HCCL buffer or registered memory"
        )));
    }
    Ok(custom::transfer(&comm, thread, [destination, source], bytes, reduce)?)
}

fn host_channel(comm: &Comm, handle: Handle) -> Result<Arc<Channel>> {
    let channel = resources::channel(comm, handle)?;
    if handle.is_host_channel() {
        return Ok(channel);
    }
    Err(Code::NotFound
        .because("the channel was acquired for an AICPU engine, and only kernels can use it"))
}

fn channel_notify(index: u32) -> Result<usize> {
    let missing =
        Fault::NoSuchChannelNotify { index: index.into(), count: CHANNEL_NOTIFIES as u64 };
    Some(index as usize)
        .filter(|&index| index < CHANNEL_NOTIFIES)
        .ok_or_else(|| Code::Para.because(missing))
}

fn require_notify(comm: &Comm, thread: ThreadId, index: u32) -> Result {
    let count = comm.threads().notifies(thread)?;
    if index < count {
        return Ok(());
    }
    Err(Code::Ptr.because(Fault::NoSuchNotify { index: index.into(), count: count.into() }))
}

fn wait(thread: Handle, index: u32, timeout: Option<Timeout>) -> Result {
    let (comm, thread) = resources::thread(thread)?;
    require_notify(&comm, thread, index)?;
    let timeout = timeout.unwrap_or_else(|| comm.launch_context().notify_timeout());
    Ok(attachment(&comm)?.wait(&comm, thread, index, timeout)?)
}

/// # Safety
/// `tag` is null, which is the default tag, or a C string.
unsafe fn batch_tag(tag: *const c_char) -> CString {
    // SAFETY: the caller's promise.
    unsafe { text("the tag", tag) }.unwrap_or_default().into()
}

export_hccl! { "hcomm":
    fn HcommLocalCopyOnThread(thread: Handle, to: u64, from: u64, bytes: u64) {
        transfer(thread, Way::Local, [to, from], Amount::Bytes(bytes))
    }

    fn HcommLocalReduceOnThread(thread: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        transfer(thread, Way::Local, [to, from], Amount::Reduced { count, data_type, op })
    }

    fn HcommWriteOnThread(thread: Handle, channel: Handle, to: u64, from: u64, bytes: u64) {
        transfer(thread, Way::Write(channel), [to, from], Amount::Bytes(bytes))
    }

    fn HcommWriteReduceOnThread(thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        transfer(thread, Way::Write(channel), [to, from], Amount::Reduced { count, data_type, op })
    }

    fn HcommReadOnThread(thread: Handle, channel: Handle, to: u64, from: u64, bytes: u64) {
        transfer(thread, Way::Read(channel), [to, from], Amount::Bytes(bytes))
    }

    fn HcommReadReduceOnThread(thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        transfer(thread, Way::Read(channel), [to, from], Amount::Reduced { count, data_type, op })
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
        Ok(host_channel(&comm, channel)?.end.record(&comm, thread, channel_notify(index)?)?)
    }

    fn HcommChannelNotifyWaitOnThread(thread: Handle, channel: Handle, index: u32, seconds: u32) {
        let (comm, thread) = resources::thread(thread)?;
        Ok(host_channel(&comm, channel)?.end.wait(&comm, thread, channel_notify(index)?, Timeout::from_wire(seconds))?)
    }

    fn HcommChannelFenceOnThread(thread: Handle, channel: Handle) {
        // On a mapped link each task finishes before the next starts.
        host_channel(&resources::thread(thread)?.0, channel).map(drop)
    }

    fn HcommSetNotifyWaitTimeOut(seconds: f32) {
        let timeout = timeout(seconds).ok_or_else(|| Code::Para.because(format!("{seconds} s is no timeout")))?;
        NOTIFY_TIMEOUT.set(Some(timeout));
        Ok(())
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

unsupported_hccl! { "hcomm":
    HcommAcquireComm HcommReleaseComm HcommAclrtNotifyRecordOnThread HcommAclrtNotifyWaitOnThread
    HcommAicpuTsTaskCacheClear HcommAicpuTsTaskCacheEnd HcommAicpuTsTaskCacheExecute
    HcommAicpuTsTaskCacheLookup HcommAicpuTsTaskCacheStart HcommBatchTransferOnThread
    HcommChannelDrainOnThread HcommChannelFence HcommChannelNotifyRecord HcommChannelNotifyWait
    HcommChannelNotifyWaitOnThreadWithDefaultTimeout HcommFenceOnThread HcommReadNbi
    HcommReadNbiOnThread HcommThreadJoin HcommThreadResAcquireTimeOut HcommWriteNbi
    HcommWriteNbiOnThread HcommWriteReduceWithNotifyOnThread HcommWriteWithNotifyNbi
    HcommWriteWithNotifyNbiOnThread HcommWriteWithNotifyOnThread
}
