//! Send and Recv.

use aicpu_shared::operator::{SendRecv, Transfer};

use super::{Command, Data, Executor};
use crate::context::Tables;
use crate::ledger::{Call, Series};
use crate::rank::Rank;
use crate::runtime::Side;
use crate::{Buffer, Communicator, Element, LinkType, Protocol, Result, Stream, ThreadId};
use aicpu_runtime::require;

/// How one Send or Recv runs.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct TransferOptions {
    protocol: Protocol,
    thread: Option<ThreadId>,
}

impl TransferOptions {
    /// Both ends must choose the same. In offload mode the end that moves the bytes (the sender,
    /// or over PCIe the receiver) blocks until the other has called and registered its buffer.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Runs on this AICPU thread instead of the main one. Its notify 0 starts it.
    pub fn thread(self, thread: ThreadId) -> Self {
        Self { thread: Some(thread), ..self }
    }
}

/// One end of a message.
#[derive(Clone, Debug)]
pub(super) struct Message {
    pub data: Data,
    pub peer: u32,
    pub sending: bool,
}

impl Message {
    pub fn check(&self, rank: &Rank, protocol: Protocol) -> Result {
        self.data.check(rank, "buffer")?;
        rank.require_other(self.peer)?;
        let slices_staged = match protocol {
            Protocol::Offload => 0,
            Protocol::Pipelined => 2,
            _ => 1,
        };
        rank.require_staging([rank.number(), self.peer], slices_staged * self.data.data_type.size())
    }

    pub fn series(&self, rank: &Rank) -> Series {
        let (sender, receiver) =
            if self.sending { (rank.number(), self.peer) } else { (self.peer, rank.number()) };
        Series::Messages { sender, receiver }
    }

    pub fn call(&self, method: &'static str) -> Call {
        Call {
            method: Some(method),
            ..Call::of("Send/Recv", self.data.data_type, self.data.count())
        }
    }

    pub fn transfer(&self, protocol: Protocol) -> Transfer {
        let (sending, data_type) = (self.sending.into(), self.data.data_type as u8);
        Transfer { peer: self.peer, sending, data_type, protocol: protocol as u8, reserved: 0 }
    }
}

impl Communicator {
    /// Queues a send of `data` to `peer`, which must [`recv`](Self::recv) as many elements of the
    /// same type. Messages between two ranks match in order.
    ///
    /// A send cannot finish before its receive runs, so two ranks that send to each other first
    /// need a [`group`](Self::group).
    pub fn send<T: Element>(&self, data: &Buffer<T>, peer: u32, stream: &Stream) -> Result {
        self.send_with(data, peer, TransferOptions::default(), stream)
    }

    /// Queues a receive from `peer` into `data`.
    pub fn recv<T: Element>(&self, data: &Buffer<T>, peer: u32, stream: &Stream) -> Result {
        self.recv_with(data, peer, TransferOptions::default(), stream)
    }

    /// [`send`](Self::send), with a choice of protocol and thread.
    pub fn send_with<T: Element>(
        &self,
        data: &Buffer<T>,
        peer: u32,
        options: TransferOptions,
        stream: &Stream,
    ) -> Result {
        self.transfer(Message { data: data.into(), peer, sending: true }, options, stream)
    }

    /// [`recv`](Self::recv), with a choice of protocol and thread.
    pub fn recv_with<T: Element>(
        &self,
        data: &Buffer<T>,
        peer: u32,
        options: TransferOptions,
        stream: &Stream,
    ) -> Result {
        self.transfer(Message { data: data.into(), peer, sending: false }, options, stream)
    }

    fn transfer(
        &self,
        message: Message,
        TransferOptions { protocol, thread }: TransferOptions,
        stream: &Stream,
    ) -> Result {
        let (rank, peer) = (&self.rank, message.peer);
        rank.ensure_ready()?;
        if message.data.count() == 0 {
            return Ok(());
        }
        message.check(rank, protocol)?;
        if let Some(id) = thread {
            let usable =
                rank.threads.lock().get(id).map(|thread| {
                    thread.side() == Side::Device && thread.ordinary_notifies() > 0
                })?;
            require!(usable, "thread {:#x} must be an AICPU thread with at least one notify", id.0);
        }
        let (command, name) =
            if message.sending { (Command::Send, "Send to") } else { (Command::Recv, "Recv from") };
        Executor::of(command).provide(rank, [peer], false)?;

        let turn = rank.turn(stream)?;
        let (post, locals) =
            (turn.post(message.call(protocol.name())), [message.data.region.clone()]);
        let offload = protocol == Protocol::Offload;
        let seat =
            rank.post_with(message.series(rank), post, if offload { &locals } else { &[] })?;
        let mut remotes = Vec::new();
        if offload && message.sending != (self.link(peer)? == LinkType::Pcie) {
            remotes.push(rank.take_buffer(peer, &rank.buffers_of_all(&seat, 1)?[&peer][0])?);
        }
        let args = SendRecv {
            transfer: message.transfer(protocol),
            thread: thread.unwrap_or(ThreadId(0)),
        };
        turn.launch(
            (name, Some(peer)),
            &args,
            Tables { locals: &locals, remotes: &remotes, words: &[] },
            &[],
        )
    }
}
