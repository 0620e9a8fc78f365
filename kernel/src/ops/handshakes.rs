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

/// The handshakes that the current round has begun.
#[derive(Default)]
pub struct Handshakes {
    /// For each rank, the number of its thread plus 1, or 0 until that is known.
    threads: heapless::Vec<u8, MAX_RANKS>,
    /// For each rank and [`Role`], whether it is listed below.
    is_open: heapless::Vec<[bool; 2], MAX_RANKS>,
    /// For each [`Role`], the peers.
    open: [heapless::Vec<u16, MAX_RANKS>; 2],
    /// Whether some peer's transfers are left to [`detour`](super::detour).
    has_detours: bool,
}

impl Handshakes {
    /// Makes room for so many ranks.
    #[inline(always)]
    pub fn prepare(&mut self, ranks: u32) -> Result {
        let prepared = self.threads.resize(ranks as usize, 0);
        let prepared = prepared.and(self.is_open.resize(ranks as usize, [false; 2]));
        prepared.map_err(|_| Fault::BadArgument { index: 0, value: ranks.into() })
    }

    /// Records READY for the peers that queue a transfer of `exchange`.
    #[inline(never)]
    pub fn announce(&mut self, mover: &Mover, exchange: &Exchange) -> Result {
        let Exchange { group, access, transfer, .. } = *exchange;
        let [ready, _] = mover.notifies();
        for distance in exchange.distances {
            let (member, transfer) = match access {
                Access::Read => (group.ahead(distance), transfer(group.own, group.ahead(distance))),
                _ => (group.behind(distance), transfer(group.behind(distance), group.own)),
            };
            if transfer.is_some()
                && let Some((peer, true)) = self.open(mover, group.rank(member), Role::Passive)?
            {
                peer.thread.record_peer(peer.channel, ready)?;
            }
        }
        Ok(())
    }

    /// Queues this rank's transfers of `exchange`.
    #[inline(never)]
    pub fn transfer(&mut self, mover: &Mover, exchange: &Exchange) -> Result {
        let Exchange { group, access, transfer, .. } = *exchange;
        let [ready, _] = mover.notifies();
        for distance in exchange.distances {
            let (member, transfer) = match access {
                Access::Read => {
                    (group.behind(distance), transfer(group.behind(distance), group.own))
                }
                _ => (group.ahead(distance), transfer(group.own, group.ahead(distance))),
            };
            let Some(transfer) = &transfer else { continue };
            let Some((peer, is_first)) = self.open(mover, group.rank(member), Role::Active)? else {
                continue;
            };
            if is_first {
                peer.thread.wait_peer(peer.channel, ready)?;
            }
            mover.move_bytes(
                peer,
                (access != Access::Read, access == Access::WriteReduce),
                transfer,
            )?;
        }
        if self.has_detours { super::detour::run(mover, exchange) } else { Ok(()) }
    }

    /// Records DONE for the peers that have announced transfers, and waits for the others' DONE.
    #[inline(never)]
    pub fn close(&mut self, mover: &Mover) -> Result {
        let [_, done] = mover.notifies();
        let [passive, active] = &mut self.open;
        for &rank in active.iter() {
            let peer = mover.known_peer(rank, &self.threads)?;
            peer.thread.record_peer(peer.channel, done)?;
        }
        for &rank in passive.iter() {
            let peer = mover.known_peer(rank, &self.threads)?;
            peer.thread.wait_peer(peer.channel, done)?;
        }
        self.is_open.fill([false; 2]);
        self.open.iter_mut().for_each(|peers| peers.clear());
        Ok(())
    }

    /// Notes a handshake with `rank`. Returns that peer and whether the handshake is new in this
    /// round, or nothing if the peer's transfers take a detour.
    #[inline(always)]
    fn open<'l, 'a>(
        &mut self,
        mover: &Mover<'l, 'a>,
        rank: u32,
        role: Role,
    ) -> Result<Option<(Peer<'l, 'a>, bool)>> {
        let missing = || Fault::NoSuchChannel { peer: rank.into(), lane: COMMON_LANE.into() };
        let thread = self.threads.get_mut(rank as usize).ok_or_else(missing)?;
        if *thread == 0 {
            if mover.needs_detour(mover.crew.launch.channel(rank)?) {
                self.has_detours = true;
                return Ok(None);
            }
            *thread = (mover.thread_for(rank) as u8).wrapping_add(1);
        }
        let is_open = &mut self.is_open.get_mut(rank as usize).ok_or_else(missing)?[role as usize];
        let is_new = !core::mem::replace(is_open, true);
        if is_new {
            self.open[role as usize].push(rank as u16).map_err(|_| missing())?;
        }
        Ok(Some((mover.known_peer(rank as u16, &self.threads)?, is_new)))
    }
}
