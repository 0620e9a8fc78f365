//! `HcclSend`, `HcclRecv` and `HcclBatchSendRecv`.

use super::group::{self, CallKind};
use super::message::{Item, Message, RECV, SEND};
use crate::ffi::{Result, c_slice, ensure, export};
use crate::registry::{HcclComm, communicator};

/// Queues one message now, or defers it if a group is open.
fn send_or_recv(item: Item, handle: HcclComm, stream_handle: u64) -> Result {
    let comm = &communicator(handle)?;
    let (stream, message) = (&comm.stream(stream_handle)?, Message::new(item)?);
    group::check_kind(CallKind::SendRecv)?;
    if !group::is_open() {
        return message.launch(comm, stream);
    }
    // Try it on a scratch group, so that a bad message fails its own call and not `HcclGroupEnd`.
    message.add_to(comm, &mut comm.group())?;
    group::defer_message(handle, message, stream_handle);
    Ok(())
}

export! { "hccl":
    fn HcclSend(address: u64, count: u64, data_type: u32, peer: u32, comm: HcclComm, stream: u64) {
        send_or_recv(Item { direction: SEND, address, count, data_type, peer }, comm, stream)
    }

    fn HcclRecv(address: u64, count: u64, data_type: u32, peer: u32, comm: HcclComm, stream: u64) {
        send_or_recv(Item { direction: RECV, address, count, data_type, peer }, comm, stream)
    }

    fn HcclBatchSendRecv(list: *const Item, count: u32, comm: HcclComm, stream: u64) {
        let comm = communicator(comm)?;
        let (stream, mut batch) = (comm.stream(stream)?, comm.batch());
        ensure!(!group::is_open(), NotSupport, "a batch cannot be in a group");
        for &item in c_slice("the list of items", list, count as usize)? {
            Message::new(item)?.add_to(&comm, &mut batch)?;
        }
        Ok(batch.launch(&stream)?)
    }
}
