//! Which bytes of a buffer are whose, in a step of a collective.

use aicpu_shared::operator::COMMON_LANE;

use crate::{Channel, Fault, Launch, Local, Result, Slice};

/// `count` ranks from `first` on, perhaps with one exception.
#[derive(Clone, Copy)]
pub struct Ranks {
    pub first: u32,
    pub count: u32,
    pub except: Option<u32>,
}

impl Ranks {
    pub const NONE: Self = Self { first: 0, count: 0, except: None };

    pub fn one(rank: u32) -> Self {
        Self { first: rank, count: 1, except: None }
    }

    pub fn has_other_than(self, own: u32) -> bool {
        self.count > u32::from(self.first == own)
    }
}

/// Which part of a buffer belongs to each of some ranks, counted from the first of them.
#[derive(Clone, Copy)]
pub enum Cut {
    Whole,
    /// Blocks of this many bytes; the last ones may be short or empty.
    Even(u64),
    /// The first so many bytes of blocks that start this far apart.
    Heads(u32, u64),
    /// Rank `r`'s offset and length are the launch's words from `4 * r` plus this.
    Listed(usize),
}

impl Cut {
    #[inline(always)]
    pub fn block<'a, const REMOTE: bool>(
        self,
        launch: &Launch,
        buffer: Slice<'a, REMOTE>,
        rank: u32,
    ) -> Result<Slice<'a, REMOTE>> {
        match self {
            Self::Whole => Ok(buffer),
            Self::Even(bytes) => Ok(buffer.chunk(u64::from(rank) * bytes, bytes)),
            Self::Heads(bytes, apart) => Ok(buffer.chunk(u64::from(rank) * apart, bytes.into())),
            Self::Listed(word) => buffer.slice(
                launch.word(4 * rank as usize + word)?,
                launch.word(4 * rank as usize + word + 1)?,
            ),
        }
    }
}

/// Where a round has got to.
#[derive(Clone, Copy)]
pub struct Round {
    pub offset: u64,
    /// The most bytes between two ranks in one round.
    pub piece: u64,
}

/// What each of some ranks gets from this one, or gives to it.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    pub ranks: Ranks,
    pub buffer: Local<'a>,
    pub cut: Cut,
}

impl<'a> Share<'a> {
    /// Gives `list` each other rank's channel and what is left of its block, if anything is. The
    /// result is the longest such rest.
    #[inline(always)]
    pub fn each_rest(
        self,
        launch: &Launch<'a>,
        round: Round,
        mut list: impl FnMut(Channel<'a>, Local<'a>) -> bool,
    ) -> Result<u64> {
        // Choosing the cut outside the loop keeps its values in registers.
        match self.cut {
            Cut::Whole => self.each_block(launch, round, &mut list, |_| Ok(self.buffer)),
            Cut::Even(bytes) => self.each_block(launch, round, &mut list, |rank| {
                Cut::Even(bytes).block(launch, self.buffer, rank)
            }),
            cut => self
                .each_block(launch, round, &mut list, |rank| cut.block(launch, self.buffer, rank)),
        }
    }

    #[inline(always)]
    fn each_block(
        self,
        launch: &Launch<'a>,
        round: Round,
        list: &mut impl FnMut(Channel<'a>, Local<'a>) -> bool,
        block_of: impl Fn(u32) -> Result<Local<'a>>,
    ) -> Result<u64> {
        let (own, except) = (launch.rank(), self.ranks.except.unwrap_or(u32::MAX));
        let (channel_to, mut longest) = (launch.context.channels(COMMON_LANE), 0);
        for rank in self.ranks.first..self.ranks.first + self.ranks.count {
            if rank == own || rank == except {
                continue;
            }
            let block = block_of(rank - self.ranks.first)?;
            if block.len() > round.offset {
                let rest = block.chunk(round.offset, u64::MAX);
                longest = longest.max(rest.len());
                if !channel_to(rank).is_some_and(|end| list(Channel(end), rest)) {
                    return Err(Fault::NoSuchChannel {
                        peer: rank.into(),
                        lane: COMMON_LANE.into(),
                    });
                }
            }
        }
        Ok(longest)
    }
}
