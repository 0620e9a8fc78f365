//! One Send or Recv, with its arguments checked.

use aicpu_host::{Communicator, DataType, Group, Stream};

use super::arguments::{Role, UserBuffer, copy_type, with_type};
use crate::ensure;
use crate::ffi::Result;

pub const SEND: u32 = 0;
pub const RECV: u32 = 1;

/// `HcclSendRecvItem`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Item {
    pub direction: u32,
    pub address: u64,
    pub count: u64,
    pub data_type: u32,
    pub peer: u32,
}

pub struct Message {
    is_send: bool,
    buffer: UserBuffer,
    data_type: DataType,
    peer: u32,
}

impl Message {
    pub fn new(Item { direction, address, count, data_type, peer }: Item) -> Result<Self> {
        ensure!(direction <= RECV, Para, "{direction} is neither HCCL_SEND nor HCCL_RECV");
        let data_type = copy_type(data_type)?;
        let role = if direction == SEND { Role::SentTo(peer) } else { Role::ReceivedFrom(peer) };
        let buffer = UserBuffer::new(role, address, count, data_type)?;
        Ok(Self { is_send: direction == SEND, buffer, data_type, peer })
    }

    /// Queues the message as an operation of its own.
    pub fn launch(&self, comm: &Communicator, stream: &Stream) -> Result {
        with_type!(self.data_type, |T| match self.is_send {
            true => comm.send::<T>(&self.buffer.on(comm)?, self.peer, stream),
            false => comm.recv::<T>(&self.buffer.on(comm)?, self.peer, stream),
        })
    }

    /// Adds the message to a group or batch, whose messages run concurrently.
    pub fn add_to(&self, comm: &Communicator, group: &mut Group) -> Result {
        with_type!(self.data_type, |T| match self.is_send {
            true => group.send::<T>(&self.buffer.on(comm)?, self.peer),
            false => group.recv::<T>(&self.buffer.on(comm)?, self.peer),
        })
    }
}
