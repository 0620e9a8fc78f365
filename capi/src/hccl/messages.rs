//! Send and Recv, alone, in a group or in a batch.

use aicpu_host::{DataType, Group};

use super::data::{Span, moved, typed};
use super::group::{self, Kind};
use super::{Code, Comm, Handle, Result, communicator, export_hccl, items};

const SEND: u32 = 0;
const RECEIVE: u32 = 1;

/// `HcclSendRecvItem`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Item {
    direction: u32,
    address: u64,
    count: u64,
    data_type: u32,
    peer: u32,
}

pub struct Message {
    sending: bool,
    span: Span,
    data_type: DataType,
    peer: u32,
}

impl Message {
    fn new(Item { direction, address, count, data_type, peer }: Item) -> Result<Self> {
        if direction > RECEIVE {
            return Err(
                Code::Para.because(format!("{direction} is neither HCCL_SEND nor HCCL_RECV"))
            );
        }
        let data_type = moved(data_type)?;
        let span = Span::new("the buffer", address, count, data_type)?;
        Ok(Self { sending: direction == SEND, span, data_type, peer })
    }

    pub fn add_to(&self, comm: &Comm, group: &mut Group) -> Result {
        let Self { sending, span, data_type, peer } = *self;
        typed!(data_type, |T| match sending {
            true => group.send::<T>(&span.on(comm), peer),
            false => group.recv::<T>(&span.on(comm), peer),
        })
    }
}

fn transfer(item: Item, handle: Handle, stream_handle: u64) -> Result {
    let comm = &communicator(handle)?;
    let (stream, message) = (&comm.stream(stream_handle)?, Message::new(item)?);
    if group::admits(Kind::Message)? {
        // A bad message is refused now, where the caller can tell which it is.
        message.add_to(comm, &mut comm.group())?;
        group::defer_message(handle, message, stream_handle);
        return Ok(());
    }
    let Message { sending, span, data_type, peer } = message;
    typed!(data_type, |T| match sending {
        true => comm.send::<T>(&span.on(comm), peer, stream),
        false => comm.recv::<T>(&span.on(comm), peer, stream),
    })
}

export_hccl! { "hccl":
    fn HcclSend(address: u64, count: u64, data_type: u32, peer: u32, comm: Handle, stream: u64) {
        transfer(Item { direction: SEND, address, count, data_type, peer }, comm, stream)
    }

    fn HcclRecv(address: u64, count: u64, data_type: u32, peer: u32, comm: Handle, stream: u64) {
        transfer(Item { direction: RECEIVE, address, count, data_type, peer }, comm, stream)
    }

    fn HcclBatchSendRecv(list: *const Item, count: u32, comm: Handle, stream: u64) {
        let comm = communicator(comm)?;
        let (stream, mut batch) = (comm.stream(stream)?, comm.batch());
        if group::is_open() {
            return Err(Code::NotSupport.because("a batch cannot be in a group"));
        }
        for &item in items("the list of items", list, count as usize)? {
            Message::new(item)?.add_to(&comm, &mut batch)?;
        }
        Ok(batch.launch(&stream)?)
    }
}
