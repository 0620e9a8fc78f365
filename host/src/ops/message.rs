//! Send and Recv. `Communicator::transfer` checks a call and queues it as one [`Operation`].

use std::slice;

use aicpu_shared::operator::{SendRecv, Transfer, send_lane};

use super::blocks::Data;
use crate::comm::{Communicator, Operation, Rank};
use crate::control::Tables;
use crate::job::{Call, MatchScope};
use crate::runtime::Side;
use crate::{Buffer, Element, LinkType, Protocol, Result, Stream, ThreadId, require};

/// How one Send or Recv runs.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct TransferOptions {
    protocol: Protocol,
    thread: Option<ThreadId>,
}

impl TransferOptions {
    /// Sets the protocol, which must be the same at both ends. In offload mode, the end that moves
    /// the bytes (the sender, or over PCIe the receiver) blocks until the other end has called and
    /// registered its buffer.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Runs the transfer on this AICPU thread instead of the main one. The thread's notify 0 starts
    /// it.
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
            Protocol::Offload => rank.require_native("offload mode").map(|()| 0)?,
            Protocol::Pipelined => 2,
            _ => 1,
        };
        rank.require_staging([rank.number(), self.peer], slices_staged * self.data.data_type.size())
    }

    /// The sender and the receiver, given that this end is rank `own`.
    pub fn ends(&self, own: u32) -> (u32, u32) {
        if self.sending { (own, self.peer) } else { (self.peer, own) }
    }

    pub fn scope(&self, own: u32) -> MatchScope {
        let (sender, receiver) = self.ends(own);
        MatchScope::Messages { sender, receiver }
    }

    /// What the two ends must agree on.
    pub fn call(&self, method: &'static str) -> Call {
        let call = Call::new("Send/Recv", self.data.data_type, Some(self.data.count()));
        Call { method: Some(method), ..call }
    }

    /// This end as the kernel takes it.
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

    /// As [`send`](Self::send), with a choice of protocol and thread.
    pub fn send_with<T: Element>(
        &self,
        data: &Buffer<T>,
        peer: u32,
        options: TransferOptions,
        stream: &Stream,
    ) -> Result {
        self.transfer(Message { data: data.into(), peer, sending: true }, options, stream)
    }

    /// As [`recv`](Self::recv), with a choice of protocol and thread.
    pub fn recv_with<T: Element>(
        &self,
        data: &Buffer<T>,
        peer: u32,
        options: TransferOptions,
        stream: &Stream,
    ) -> Result {
        self.transfer(Message { data: data.into(), peer, sending: false }, options, stream)
    }

    fn transfer(&self, message: Message, options: TransferOptions, stream: &Stream) -> Result {
        let TransferOptions { protocol, thread } = options;
        let (rank, own, peer) = (&self.rank, self.rank(), message.peer);
        rank.ensure_ready()?;
        if message.data.count() == 0 {
            return Ok(());
        }
        message.check(rank, protocol)?;
        if let Some(id) = thread {
            let threads = rank.threads.lock();
            let thread = threads.get(id)?;
            let usable = thread.side() == Side::Device && thread.ordinary_notifies() > 0;
            require!(usable, "thread {:#x} must be an AICPU thread with at least one notify", id.0);
        }

        let (sender, receiver) = message.ends(own);
        rank.ensure_resources(0, [(peer, send_lane(sender, receiver))])?;
        let name = if message.sending { "Send to" } else { "Recv from" };
        let operation = Operation::new(rank, stream, name, Some(peer))?;
        let (locals, offload) =
            (slice::from_ref(&message.data.region), protocol == Protocol::Offload);
        let exported = if offload { locals } else { &[] };
        let matched =
            operation.post(message.scope(own), message.call(protocol.name()), exported)?;
        // In offload mode, the end that moves the bytes needs the other end's buffer.
        let mut remotes = Vec::new();
        let moves_bytes = message.sending != (self.link(peer)? == LinkType::Pcie);
        if let Some(matched) = matched.filter(|_| offload && moves_bytes) {
            let buffers = operation.wait_for_buffers(&matched, 1)?;
            remotes.push(rank.import(peer, &buffers[&peer][0])?);
        }
        let (transfer, thread) = (message.transfer(protocol), thread.unwrap_or(ThreadId(0)));
        let tables = Tables { locals, remotes: &remotes, words: &[] };
        operation.launch(&SendRecv { transfer, thread }, tables)
    }
}
