//! Building blocks in which every rank of a group exchanges with every other in a single step.

use super::buffers::{Blocks, Ranks, Span, Split};
use super::call::Call;
use super::steps::{Direct, Exchange, Result, Steps};

/// A group of ranks that includes this one.
#[derive(Clone, Copy)]
pub struct Mesh<'a> {
    call: &'a Call,
    ranks: Ranks,
    /// Whether the blocks lie in the call's buffers as [`Direct`] expects.
    offloads: bool,
}

impl<'a> Mesh<'a> {
    /// All ranks, working on the call's whole input and output.
    pub fn of_all(call: &'a Call) -> Self {
        Self { call, ranks: call.all(), offloads: true }
    }

    /// This rank's team. Its steps are always staged.
    pub fn of_team(call: &'a Call) -> Self {
        let size = call.team_size.max(1);
        Self { call, ranks: Ranks::new(call.rank / size * size, size), offloads: false }
    }

    /// An exchange among these ranks.
    #[inline(always)]
    pub fn exchange(self, offered: Blocks, wanted: Blocks, direct: Direct) -> Exchange {
        let direct = if self.offloads { direct } else { Direct::Never };
        Exchange { offered, wanted, width: self.ranks.count, direct }
    }

    /// A block of `buffer` for each of these ranks.
    #[inline(always)]
    pub fn blocks(self, buffer: Span, split: Split) -> Blocks {
        Blocks { ranks: self.ranks, buffer, split }
    }

    /// This rank's block of `buffer`.
    #[inline(always)]
    pub fn own_block(self, steps: &dyn Steps, buffer: Span, split: Split) -> Result<Span> {
        let index = self.call.rank - self.ranks.first;
        let (offset, len) = split.bounds(index, |word| steps.word(word))?;
        // A listed block is not cut short at the buffer's end, so that the step can refuse it.
        Ok(match split {
            Split::Listed(_) => Span { offset, len, ..buffer },
            _ => buffer.chunk(offset, len),
        })
    }

    /// Reduces this rank's block of every rank's `input` into `result`.
    #[inline(always)]
    pub fn reduce_scatter(
        self,
        steps: &mut dyn Steps,
        input: Span,
        split: Split,
        result: Span,
    ) -> Result {
        let (offered, wanted) = (self.blocks(input, split), self.blocks(result, Split::Whole));
        let own = self.own_block(steps, input, split)?;
        steps.reduce(&self.exchange(offered, wanted, Direct::Input), own, self.call.order)
    }

    /// Every rank has its own `block` bytes of `output` in place, and gets the others.
    #[inline(always)]
    pub fn all_gather(self, steps: &mut dyn Steps, output: Span, block: u64) -> Result {
        let own = self.own_block(steps, output, Split::Even(block))?;
        let (offered, wanted) =
            (self.blocks(own, Split::Whole), self.blocks(output, Split::Even(block)));
        steps.gather(&self.exchange(offered, wanted, Direct::Output))
    }

    /// Each rank's `output` becomes its block of the `input` of `root`, one of these ranks.
    pub fn scatter(
        self,
        steps: &mut dyn Steps,
        root: u32,
        (input, split): (Span, Split),
        output: Span,
    ) -> Result {
        let mut offered = self.blocks(input, split);
        if self.call.rank == root {
            steps.copy(output, self.own_block(steps, input, split)?)?;
        } else {
            offered.ranks.count = 0;
        }
        steps.gather(&self.exchange(
            offered,
            Blocks::whole(Ranks::one(root), output),
            Direct::Input,
        ))
    }

    /// Reduces every rank's `input` into the `result` of `root`, which is one of these ranks.
    #[inline(always)]
    pub fn reduce(self, steps: &mut dyn Steps, root: u32, input: Span, result: Span) -> Result {
        let offered = Blocks::whole(Ranks::one(root), input);
        let wanted =
            if self.call.rank == root { self.blocks(result, Split::Whole) } else { Blocks::NONE };
        steps.reduce(&self.exchange(offered, wanted, Direct::Input), input, self.call.order)
    }

    /// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
    pub fn all_to_all(
        self,
        steps: &mut dyn Steps,
        (input, sent): (Span, Split),
        (output, received): (Span, Split),
    ) -> Result {
        let own_output = self.own_block(steps, output, received)?;
        steps.copy(own_output, self.own_block(steps, input, sent)?)?;
        let (offered, wanted) = (self.blocks(input, sent), self.blocks(output, received));
        steps.gather(&self.exchange(offered, wanted, Direct::Input))
    }
}
