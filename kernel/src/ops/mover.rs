//! Turns a schedule's ranks and spans into channels and memory, and moves the bytes.

use aicpu_shared::algorithms::{Grid, Memory, Span, Transfer};

use super::crew::Crew;
use crate::{
    Channel, DataType, LinkType, Local, NotifyIndex, ReduceOp, Reduction, Remote, Result, Thread,
};

/// What the transfers of one collective need.
pub struct Mover<'l, 'a> {
    pub crew: Crew<'l, 'a>,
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

impl<'l, 'a> Mover<'l, 'a> {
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
            LinkType::Roce => self.crew.launch.has_write_only_links(),
            _ => false,
        }
    }

    #[inline(always)]
    pub fn thread_for(&self, rank: u32) -> u32 {
        self.crew.helpers.thread_for(rank, self.teams.inner, self.teams.outer)
    }

    #[inline(always)]
    pub fn peer(&self, rank: u32, thread: u32) -> Result<Peer<'l, 'a>> {
        Ok(Peer { channel: self.crew.launch.channel(rank)?, thread: self.crew.thread(thread)? })
    }

    /// As [`peer`](Self::peer). `threads` has the number of each rank's thread, plus 1.
    #[inline(always)]
    pub fn known_peer(&self, rank: u16, threads: &[u8]) -> Result<Peer<'l, 'a>> {
        let thread = threads.get(usize::from(rank)).map_or(0, |thread| thread.wrapping_sub(1));
        self.peer(rank.into(), thread.into())
    }

    /// Writes or reads, and with `reduces` combines the bytes with those at the destination.
    #[inline(always)]
    pub fn move_bytes(
        &self,
        peer @ Peer { thread, channel }: Peer,
        (writes, reduces): (bool, bool),
        Transfer { to, from }: &Transfer,
    ) -> Result {
        let (own, theirs) = if writes { (from, to) } else { (to, from) };
        (0..from.rows).try_for_each(|row| {
            let (own, theirs) = (self.local(own.row(row))?, self.remote(channel, theirs.row(row))?);
            match (writes, reduces) {
                (true, false) => thread.write(channel, theirs, own),
                (false, false) => thread.read(channel, own, theirs),
                (_, true) => self.reduce_over(peer, writes, (own, theirs)),
            }
        })
    }

    #[inline(never)]
    fn reduce_over(&self, peer: Peer, writes: bool, (own, theirs): (Local, Remote)) -> Result {
        let how = Reduction::new(self.data_type, self.op)?;
        match writes {
            true => peer.thread.write_reduce(peer.channel, theirs, own, how),
            false => peer.thread.read_reduce(peer.channel, own, theirs, how),
        }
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
            _ => self.crew.launch.remote(channel.peer() as usize, channel.peer())?,
        };
        buffer.slice(span.offset, span.len)
    }
}
