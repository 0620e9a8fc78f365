//! Queues the transfers of a round's exchanges, each on the thread of its peer.
//!
//! One end of a transfer is active and queues it. The passive end owns the memory that is written
//! or read. It records READY when the round begins, and the active end records DONE after its last
//! transfer of the round. Ranks that have no bytes for each other exchange no notifies.
//!
//! A rank records READY for all its peers before it waits for any, so a thread may have several.

use aicpu_shared::algorithms::{Access, Exchange};
use aicpu_shared::operator::{COMMON_LANE, MAX_RANKS};

use super::mover::{Mover, Peer};
use crate::{Fault, Result};

/// Which end this rank is.
#[derive(Clone, Copy)]
enum Role {
    Passive,
    Active,
}

/// What is known of one rank.
#[derive(Clone, Copy)]
pub struct Known {
    /// The number of its thread, once it is known to need no detour.
    thread: u8,
    /// For each [`Role`], whether the round has begun a handshake with it.
    is_open: [bool; 2],
}

impl Known {
    const NO_THREAD: u8 = u8::MAX;
    pub const NOTHING: Self = Self { thread: Self::NO_THREAD, is_open: [false; 2] };
}

pub type PerRank<T> = heapless::Vec<T, MAX_RANKS>;

/// The handshakes that the current round has begun. The caller owns the lists, which would be
/// cleared or copied whole if they were fields.
pub struct Handshakes<'s> {
    /// By rank.
    pub known: &'s mut [Known],
    /// For each [`Role`], the peers.
    pub open: [&'s mut PerRank<u16>; 2],
    /// Whether some peer's transfers are left to [`detour`](super::detour).
    pub has_detours: bool,
}

impl Handshakes<'_> {
    /// Records READY for the peers that queue a transfer of `exchange`.
    #[inline(always)]
    pub fn announce(&mut self, mover: &Mover, exchange: &Exchange) -> Result {
        let (group, reads) = (exchange.group, exchange.access == Access::Read);
        let [ready, _] = mover.notifies();
        for distance in exchange.distances {
            let member = group.ahead(if reads { distance } else { group.size - distance });
            let (from, to) = if reads { (group.own, member) } else { (member, group.own) };
            if (exchange.has_transfer)(from, to)
                && let Some((peer, true)) = self.open(mover, group.rank(member), Role::Passive)?
            {
                peer.thread.record_peer(peer.channel, ready)?;
            }
        }
        Ok(())
    }

    /// Queues this rank's transfers of `exchange`.
    #[inline(always)]
    pub fn transfer(&mut self, mover: &Mover, exchange: &Exchange) -> Result {
        match exchange.access {
            Access::Read => self.queue::<false>(mover, exchange),
            _ => self.queue::<true>(mover, exchange),
        }?;
        if self.has_detours { super::detour::run(mover, exchange) } else { Ok(()) }
    }

    #[inline(never)]
    fn queue<const WRITES: bool>(&mut self, mover: &Mover, exchange: &Exchange) -> Result {
        let (group, reduces) = (exchange.group, exchange.access == Access::WriteReduce);
        let [ready, _] = mover.notifies();
        for distance in exchange.distances {
            let member = if WRITES { group.ahead(distance) } else { group.behind(distance) };
            let (from, to) = if WRITES { (group.own, member) } else { (member, group.own) };
            let Some(transfer) = &(exchange.transfer)(from, to) else { continue };
            let Some((peer, is_first)) = self.open(mover, group.rank(member), Role::Active)? else {
                continue;
            };
            if is_first {
                peer.thread.wait_peer(peer.channel, ready)?;
            }
            match transfer.from.rows == 1 && !reduces {
                true => mover.move_row::<WRITES>(peer, transfer.to, transfer.from),
                false => mover.move_rows(peer, (WRITES, reduces), transfer),
            }?;
        }
        Ok(())
    }

    /// Records DONE for the peers that have announced transfers, and waits for the others' DONE.
    #[inline(always)]
    pub fn close(&mut self, mover: &Mover) -> Result {
        let ([_, done], [passive, active]) = (mover.notifies(), &mut self.open);
        let mut closed = |rank: u16| {
            let known =
                self.known.get_mut(usize::from(rank)).ok_or_else(|| no_channel(rank.into()))?;
            known.is_open = [false; 2];
            mover.peer(rank.into(), known.thread.into())
        };
        for &rank in active.iter() {
            let peer = closed(rank)?;
            peer.thread.record_peer(peer.channel, done)?;
        }
        for &rank in passive.iter() {
            let peer = closed(rank)?;
            peer.thread.wait_peer(peer.channel, done)?;
        }
        passive.clear();
        active.clear();
        Ok(())
    }

    /// Notes a handshake with `rank`. Returns that peer and whether the handshake is new in this
    /// round, or nothing if the peer's transfers take a detour.
    #[inline(always)]
    fn open<'l, 'a>(
        &mut self,
        mover: &Mover<'_, 'l, 'a>,
        rank: u32,
        role: Role,
    ) -> Result<Option<(Peer<'l, 'a>, bool)>> {
        let known = self.known.get_mut(rank as usize).ok_or_else(|| no_channel(rank))?;
        if known.thread == Known::NO_THREAD {
            if mover.needs_detour(mover.launch.channel(rank)?) {
                self.has_detours = true;
                return Ok(None);
            }
            known.thread = mover.thread_for(rank) as u8;
        }
        let is_new = !core::mem::replace(&mut known.is_open[role as usize], true);
        if is_new {
            self.open[role as usize].push(rank as u16).map_err(|_| no_channel(rank))?;
        }
        Ok(Some((mover.peer(rank, known.thread.into())?, is_new)))
    }
}

fn no_channel(rank: u32) -> Fault {
    Fault::NoSuchChannel { peer: rank.into(), lane: COMMON_LANE.into() }
}
