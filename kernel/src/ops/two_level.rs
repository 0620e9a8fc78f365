//! Collectives that send each byte between two servers only once.
//!
//! The ranks form teams of one size, each inside a server. A rank works with its whole team at
//! once, and in turn with each rank that has its place in another team.

use super::Collectives;
use super::collective::{Operator, even_cut, whole};
use super::share::{Cut, Ranks};
use crate::{Algorithm, Local, Result};

impl<'a> Collectives<'_, 'a> {
    /// The same for this rank's team, and the number of teams.
    fn in_team(&self) -> (Self, u32) {
        let (launch, count) = (self.launch, self.launch.context.team.max(1));
        let team = Ranks { first: launch.rank() / count * count, count, except: None };
        (
            Self { team, most_operands: count.max(2), offload: false, ..*self },
            launch.ranks() / count,
        )
    }

    /// The ranks at this one's place, so many teams ahead and behind.
    fn counterparts(&self, teams: u32) -> (u32, u32) {
        (self.ahead(teams * self.team.count), self.behind(teams * self.team.count))
    }

    fn team_of(&self, rank: u32) -> u32 {
        rank / self.team.count.max(1)
    }

    #[inline(never)]
    pub(super) fn all_reduce_in_two_levels(
        &self,
        input: Local<'a>,
        output: Local<'a>,
        operator: Operator,
    ) -> Result {
        let (launch, (ops, teams)) = (self.launch, self.in_team());
        let cut = even_cut(input, ops.team.count, operator.0);
        let block = cut.block(launch, output, ops.place())?;
        ops.reduce_blocks(input, cut, block, operator, Algorithm::OneShot)?;

        // One rank finishes each share, so that all get the same bits.
        let share =
            |rank| even_cut(block, teams, operator.0).block(launch, block, ops.team_of(rank));
        let own = share(launch.rank())?;
        for (to, from) in (1..teams).map(|step| ops.counterparts(step)) {
            let offer = whole(Ranks::one(to), share(to)?);
            ops.combine(offer, Ranks::one(from), [own; 2], operator, false, None)?;
        }
        for (to, from) in (1..teams).map(|step| ops.counterparts(step)) {
            ops.gather(whole(Ranks::one(to), own), whole(Ranks::one(from), share(from)?), None)?;
        }
        ops.spread_blocks(output, cut, Algorithm::OneShot)
    }

    #[inline(never)]
    pub(super) fn reduce_scatter_in_two_levels(
        &self,
        input: Local<'a>,
        output: Local<'a>,
        operator: Operator,
    ) -> Result {
        let (launch, (ops, teams), block) = (self.launch, self.in_team(), output.len());
        let teams_blocks = |rank| {
            Cut::Even(block * u64::from(ops.team.count)).block(launch, input, ops.team_of(rank))
        };
        let own = teams_blocks(launch.rank())?;
        ops.reduce_blocks(own, Cut::Even(block), output, operator, Algorithm::OneShot)?;

        // The team's result for another team waits in the staging buffer, a piece at a time.
        let piece = super::slice_bytes(self.part_bytes, operator.0)?;
        for (to, from) in (1..teams).map(|step| ops.counterparts(step)) {
            for (number, result) in (0..).zip(output.chunks(piece)) {
                let partial = self.part(1)?.slice(0, result.len())?;
                let rest = teams_blocks(to)?.chunk(number * piece, u64::MAX);
                let cut = Cut::Heads(result.len() as u32, block);
                ops.reduce_blocks(rest, cut, partial, operator, Algorithm::OneShot)?;
                let offer = whole(Ranks::one(to), partial);
                ops.combine(offer, Ranks::one(from), [result; 2], operator, false, None)?;
            }
        }
        Ok(())
    }

    /// Every rank has its own `block` bytes of `output`, and gets the others.
    #[inline(never)]
    pub(super) fn spread_in_two_levels(&self, output: Local<'a>, block: u64) -> Result {
        let (launch, (ops, teams), cut) = (self.launch, self.in_team(), Cut::Even(block));
        let own = cut.block(launch, output, launch.rank())?;
        for (to, from) in (1..teams).map(|step| ops.counterparts(step)) {
            let wanted = whole(Ranks::one(from), cut.block(launch, output, from)?);
            ops.gather(whole(Ranks::one(to), own), wanted, None)?;
        }
        let mut teams_blocks = output.chunks(block * u64::from(ops.team.count));
        teams_blocks.try_for_each(|blocks| ops.spread_blocks(blocks, cut, Algorithm::OneShot))
    }
}
