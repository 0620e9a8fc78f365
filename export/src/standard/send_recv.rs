//! `HcclSend`, `HcclRecv` and `HcclBatchSendRecv`.

use super::group;
use super::handles::{CallKind, Handles};
use super::message::{Item, Message, RECV, SEND};
use super::operators::operators;
use crate::ensure;
use crate::ffi::{HcclComm, Result, c_slice};

/// Queues one message now, or defers it if a group is open.
///
/// # Safety
/// As for [`Handles::resolve`].
unsafe fn send_or_recv(handles: &dyn Handles, item: Item, comm: HcclComm, stream: u64) -> Result {
    // SAFETY: the caller guarantees it.
    let (rank, wrapper) = unsafe { handles.resolve(comm, stream, CallKind::SendRecv) }?;
    let message = Message::new(item)?;
    group::check_kind(CallKind::SendRecv)?;
    if !group::is_open() {
        return message.launch(&rank, &wrapper);
    }
    // Try it on a scratch group, so that a bad message fails its own call and not `HcclGroupEnd`.
    message.add_to(&rank, &mut rank.group())?;
    group::defer_message(comm, message, stream);
    Ok(())
}

operators! { export_messages in send_recv, handles:
    fn HcclSend(address: u64, count: u64, data_type: u32, peer: u32, comm: u64, stream: u64) {
        send_or_recv(handles, Item { direction: SEND, address, count, data_type, peer }, comm, stream)
    }

    fn HcclRecv(address: u64, count: u64, data_type: u32, peer: u32, comm: u64, stream: u64) {
        send_or_recv(handles, Item { direction: RECV, address, count, data_type, peer }, comm, stream)
    }

    fn HcclBatchSendRecv(list: *const (), count: u32, comm: u64, stream: u64) {
        let (comm, stream) = handles.resolve(comm, stream, CallKind::SendRecv)?;
        let mut batch = comm.batch();
        ensure!(!group::is_open(), NotSupport, "a batch cannot be in a group");
        for &item in c_slice("the list of items", list.cast::<Item>(), count as usize)? {
            Message::new(item)?.add_to(&comm, &mut batch)?;
        }
        Ok(batch.launch(&stream)?)
    }
}
