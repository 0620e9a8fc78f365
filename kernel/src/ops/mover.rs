//! Turns a schedule's ranks and spans into channels and memory, and moves the bytes.

use aicpu_shared::algorithms::{Grid, Helpers, Memory, Span, Transfer};

use super::compact::Compact;
use super::crew::Crew;
use crate::{
    Channel, DataType, Fault, Launch, LinkType, Local, NotifyIndex, ReduceOp, Reduction, Remote,
    Result, Thread,
};

/// What the transfers of one collective need.
pub struct Mover<'s, 'l, 'a> {
    pub launch: &'l Launch<'a>,
    /// The threads of the current round's pipeline, and which peers they serve.
    pub crew: Crew<'s, 'l, 'a>,
    pub helpers: Helpers,
    /// Indexed by [`Memory`].
    pub buffers: [Local<'l>; 3],
    /// This rank's team and its counterparts.
    pub teams: Grid,
    pub data_type: DataType,
    pub op: ReduceOp,
    /// Each pipeline has its own two notifies on a channel.
    pub pipeline: u32,
}

/// A channel, and the thread that uses it.
#[derive(Clone, Copy)]
pub struct Peer<'l, 'a> {
    pub thread: Thread<'l, 'a>,
    pub channel: Channel<'a>,
}

impl<'l, 'a> Mover<'_, 'l, 'a> {
    /// The notifies READY and DONE.
    #[inline(always)]
    pub fn notifies(&self) -> [NotifyIndex; 2] {
        let first = 2 * (self.pipeline & 1);
        [NotifyIndex(first), NotifyIndex(first + 1)]
    }

    /// Whether the link lacks some kinds of transfer. PCIe only reads, and RoCE on the hosted
    /// transport only writes, from staging memory.
    #[inline(always)]
    pub fn needs_detour(&self, channel: Channel) -> bool {
        match channel.link() {
            LinkType::Pcie => true,
            LinkType::Roce => self.launch.has_write_only_links(),
            _ => false,
        }
    }

    #[inline(always)]
    pub fn thread_for(&self, rank: u32) -> u32 {
        self.helpers.thread_for(rank, self.teams.inner, self.teams.outer)
    }

    #[inline(always)]
    pub fn thread(&self, number: u32) -> Result<Thread<'l, 'a>> {
        self.crew.get(number as usize).copied().ok_or(Fault::NoSuchThread { handle: number.into() })
    }

    #[inline(always)]
    pub fn peer(&self, rank: u32, thread: u32) -> Result<Peer<'l, 'a>> {
        Ok(Peer { channel: self.launch.channel(rank)?, thread: self.thread(thread)? })
    }

    /// Writes or reads the first row.
    #[inline(always)]
    pub fn move_row<const WRITES: bool>(&self, peer: Peer, to: Span, from: Span) -> Result {
        let Peer { thread, channel } = peer;
        match WRITES {
            true => thread.write(channel, self.remote(channel, to)?, self.local(from)?),
            false => thread.read(channel, self.local(to)?, self.remote(channel, from)?),
        }
    }

    /// Writes or reads every row, and with `reduces` combines it with what is at the destination.
    #[inline(never)]
    pub fn move_rows(
        &self,
        peer: Peer,
        (writes, reduces): (bool, bool),
        transfer: &Transfer,
    ) -> Result {
        let Peer { thread, channel } = peer;
        let how = reduces.then(|| Reduction::new(self.data_type, self.op)).transpose()?;
        for row in 0..transfer.from.rows {
            let (to, from) = (transfer.to.row(row), transfer.from.row(row));
            let (own, theirs) = if writes { (from, to) } else { (to, from) };
            let (own, theirs) = (self.local(own)?, self.remote(channel, theirs)?);
            match (writes, how) {
                (true, None) => Compact(thread).write(channel, theirs, own),
                (false, None) => Compact(thread).read(channel, own, theirs),
                (true, Some(how)) => thread.write_reduce(channel, theirs, own, how),
                (false, Some(how)) => thread.read_reduce(channel, own, theirs, how),
            }?;
        }
        Ok(())
    }

    /// Copies within this rank.
    #[inline(never)]
    pub fn copy(&self, thread: Thread, Transfer { to, from }: &Transfer) -> Result {
        (0..from.rows)
            .try_for_each(|row| thread.copy(self.local(to.row(row))?, self.local(from.row(row))?))
    }

    /// The first row of `span` in this rank's memory.
    #[inline(always)]
    pub fn local(&self, span: Span) -> Result<Local<'l>> {
        self.buffers[span.memory as usize].slice(span.offset, span.len)
    }

    /// The first row of `span` in a peer's memory. In offload mode the launch has every input.
    #[inline(always)]
    fn remote(&self, channel: Channel<'l>, span: Span) -> Result<Remote<'l>> {
        let buffer = match span.memory {
            Memory::Staging => channel.outbox(),
            _ => self.launch.remote(channel.peer() as usize, channel.peer())?,
        };
        buffer.slice(span.offset, span.len)
    }
}
