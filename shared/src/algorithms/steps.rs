//! The steps that schedules are made of.

use super::group::{Distances, Group};
use super::span::{Span, Transfer};
use crate::Fault;

pub type Result<T = ()> = core::result::Result<T, Fault>;

/// What one rank does in a collective.
///
/// The steps come in **rounds**. Within a round, the copies and reductions run in order, and the
/// exchanges run beside them. A round starts when the one before it in its pipeline has ended.
///
/// The steps that do nothing by default matter only to an implementation that queues tasks.
pub trait Steps {
    /// Starts a round of pipeline 0 or 1.
    fn start_round(&mut self, _pipeline: u32) -> Result {
        Ok(())
    }

    /// Lets peers begin their transfers to or from this rank. A round announces all its exchanges
    /// before it makes any, so that two ranks can send to each other at once.
    fn announce(&mut self, _: &Exchange) -> Result {
        Ok(())
    }

    /// Makes the transfers of an exchange that this rank queues.
    fn exchange(&mut self, exchange: &Exchange) -> Result;

    /// Copies within this rank.
    fn copy(&mut self, _: &Transfer) -> Result {
        Ok(())
    }

    /// Reduces into this rank's staging buffer. Unless the call has chains, the source is there too.
    fn reduce(&mut self, _: &Transfer) -> Result {
        Ok(())
    }

    /// Ends the round, once the peers' transfers have ended too.
    fn end_round(&mut self) -> Result {
        Ok(())
    }
}

/// The steps of a dry run.
impl Steps for () {
    fn exchange(&mut self, _: &Exchange) -> Result {
        Ok(())
    }
}

/// Which end of a transfer queues it. The other end's span is in memory that peers can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The sender writes.
    Write,
    /// The sender reduces into what the receiver has.
    WriteReduce,
    /// The receiver reads.
    Read,
}

/// Transfers between the members of a group. All members make the same exchange in the same round.
pub struct Exchange<'a> {
    /// Who takes part.
    pub group: Group,
    /// A member sends only to those that are so many places ahead of it.
    pub distances: Distances,
    /// Which end queues the transfers.
    pub access: Access,
    /// What goes from one member to another. Both of them ask this, so they agree.
    pub transfer: &'a dyn Fn(u32, u32) -> Option<Transfer>,
    /// Whether there is such a transfer, which is quicker to ask.
    pub has_transfer: &'a dyn Fn(u32, u32) -> bool,
    /// A free row of staging for each distance, long enough for any of the transfers. They pass
    /// through it if their link does not allow `access`, or not from the caller's buffers.
    pub spare: Span,
}

/// A transfer that this rank sends or receives.
pub struct OwnTransfer {
    /// The rank at the other end.
    pub peer: u32,
    /// Whether this rank is the sender.
    pub is_sent: bool,
    /// What moves.
    pub transfer: Transfer,
    /// Its row of [`Exchange::spare`].
    pub spare: Span,
}

impl Exchange<'_> {
    /// This rank's transfers, nearest peers first.
    pub fn own_transfers(&self) -> impl Iterator<Item = OwnTransfer> {
        let (group, rows) = (self.group, self.distances.zip(0..));
        rows.flat_map(|row| [(row, true), (row, false)]).filter_map(
            move |((distance, row), is_sent)| {
                let member = if is_sent { group.ahead(distance) } else { group.behind(distance) };
                let (from, to) = if is_sent { (group.own, member) } else { (member, group.own) };
                let transfer = (self.transfer)(from, to)?;
                let spare = self.spare.row(row).slot(transfer.from, 0);
                Some(OwnTransfer { peer: group.rank(member), is_sent, transfer, spare })
            },
        )
    }
}

/// The helper threads of one pipeline. Its **lead** thread, number 0, does the copies and
/// reductions, and the transfers for which there is no helper.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Helpers {
    /// Those for the peers in this rank's team.
    pub near: u32,
    /// Those for the other peers.
    pub far: u32,
}

impl Helpers {
    /// The number of threads, the lead included.
    pub const fn threads(self) -> u32 {
        1 + self.near + self.far
    }

    /// The thread that makes all transfers with `peer`. With enough helpers, each peer in the
    /// `team` has its own, and so has each of the `counterparts`.
    #[inline(always)]
    pub fn thread_for(self, peer: u32, team: Group, counterparts: Group) -> u32 {
        let places_ahead = |group: Group, index: u32| match index.checked_sub(group.own) {
            Some(distance) => distance,
            None => index + group.size - group.own,
        };
        let place = peer.wrapping_sub(team.first);
        if place < team.size {
            let number = places_ahead(team, place).wrapping_sub(1).checked_rem(self.near);
            return number.map_or(0, |number| 1 + number);
        }
        let teams = places_ahead(counterparts, counterparts.index_of(peer));
        let places = places_ahead(team, team.index_of(peer));
        let number = (teams + places * (counterparts.size - 1)).wrapping_sub(1);
        number.checked_rem(self.far).map_or(0, |number| 1 + self.near + number)
    }
}
