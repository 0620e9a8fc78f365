//! One piece of a collective's data, which a schedule takes from the inputs to the outputs.

use super::call::Call;
use super::group::{Distances, Grid, Group, Route};
use super::span::{Memory, Span, Transfer};
use super::staging::Staging;
use super::steps::{Access, Exchange, Result, Steps};

/// One rank's steps for one piece.
///
/// It is straight-line code in **stages**, and a stage may use what the earlier ones have produced.
/// Every rank starts the same stages and takes the same staging memory, whatever its role.
pub type Schedule = fn(&mut Piece) -> Result;

/// Which of a schedule's steps are carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stages {
    /// Each stage is a round of its own.
    All,
    /// The exchange of this stage is announced in the round that has been started.
    Announced(u32),
    /// The steps of this stage join the round that has been started.
    Only(u32),
    /// The schedule only shows its [`Footprint`].
    None,
}

/// What a schedule needs for one piece.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// The number of stages.
    pub stages: u32,
    /// Where its staging memory ends.
    pub staging_bytes: u64,
}

/// What a schedule works with.
pub struct Piece<'a> {
    /// The whole collective.
    pub call: &'a Call<'a>,
    /// The piece's route.
    pub route: Route,
    /// This rank's groups on that route.
    pub grid: Grid,
    /// Where the piece starts in the vector, or in each block.
    pub offset: u64,
    /// The length of a whole piece. The data may end sooner.
    pub len: u64,
    steps: &'a mut dyn Steps,
    stages: Stages,
    /// Whether the steps of the current stage are carried out.
    is_active: bool,
    /// Whether its exchange is announced.
    is_announced: bool,
    /// How many stages have been started.
    started: u32,
    staging: Staging,
}

impl<'a> Piece<'a> {
    /// The piece of `len` bytes at `offset`.
    #[inline(always)]
    pub fn new(
        (call, steps): (&'a Call<'a>, &'a mut dyn Steps),
        route: Route,
        (offset, len): (u64, u64),
        staging: Staging,
    ) -> Self {
        let (grid, stages) = (route.grid(call), Stages::None);
        Self {
            call,
            route,
            grid,
            offset,
            len,
            steps,
            stages,
            is_active: false,
            is_announced: false,
            started: 0,
            staging,
        }
    }

    /// Carries out some `stages` of `schedule`.
    #[inline(always)]
    pub fn run(mut self, schedule: Schedule, stages: Stages) -> Result<Footprint> {
        self.stages = stages;
        schedule(&mut self)?;
        self.end_own_round()?;
        Ok(Footprint { stages: self.started, staging_bytes: self.staging.end })
    }

    /// Starts the next stage. Its exchanges should come first, so that they need not wait.
    #[inline(never)]
    pub fn next_stage(&mut self) -> Result {
        self.end_own_round()?;
        let (stage, is_own_round) = (self.started, matches!(self.stages, Stages::All));
        self.started += 1;
        self.is_announced = is_own_round || self.stages == Stages::Announced(stage);
        self.is_active = is_own_round || self.stages == Stages::Only(stage);
        if is_own_round { self.steps.start_round(0) } else { Ok(()) }
    }

    fn end_own_round(&mut self) -> Result {
        if self.is_active && self.is_announced { self.steps.end_round() } else { Ok(()) }
    }

    /// Takes staging memory for the rest of the schedule: `rows` rows of `len` bytes. These
    /// must be the same for every piece.
    #[inline(always)]
    pub fn staging(&mut self, rows: u32, len: u64) -> Span {
        self.staging.take(self.started, rows, len)
    }

    /// This piece of a buffer that is one vector.
    #[inline(always)]
    pub fn vector(&self, memory: Memory) -> Span {
        Span::new(memory, 0, self.call.bytes).chunk(self.offset, self.len)
    }

    /// This piece of each rank's block, in a buffer that has a block for every rank.
    #[inline(always)]
    pub fn blocks(&self, memory: Memory) -> Blocks<'a> {
        Blocks { piece: self.vector(memory), call: self.call }
    }

    /// Copies within this rank.
    #[inline(never)]
    pub fn copy(&mut self, to: Span, from: Span) -> Result {
        match Transfer::new(to, from) {
            Some(transfer) if self.is_active && to != from => self.steps.copy(&transfer),
            _ => Ok(()),
        }
    }

    /// Reduces into this rank's staging memory.
    #[inline(always)]
    pub fn reduce(&mut self, to: Span, from: Span) -> Result {
        match Transfer::new(to, from) {
            Some(transfer) if self.is_active => self.steps.reduce(&transfer),
            _ => Ok(()),
        }
    }

    /// Makes the [`Exchange`] of a stage, between all members of `group`. No transfer has more than
    /// `longest` bytes.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        (access, group): (Access, Group),
        longest: u64,
        transfer: &impl Fn(u32, u32) -> Option<Transfer>,
    ) -> Result {
        self.exchange_at((access, group), Distances::all(group), longest, transfer)
    }

    /// As [`exchange`](Self::exchange), but only with the members at these `distances`.
    #[inline(always)]
    pub fn exchange_at(
        &mut self,
        (access, group): (Access, Group),
        distances: Distances,
        longest: u64,
        transfer: &impl Fn(u32, u32) -> Option<Transfer>,
    ) -> Result {
        let has_transfer = &|from, to| transfer(from, to).is_some();
        let spare = Span::new(Memory::Staging, 0, longest);
        self.make(&mut Exchange { group, distances, access, transfer, has_transfer, spare })
    }

    /// Gives `exchange` its spare rows, and carries out the part of it that is due.
    #[inline(never)]
    fn make(&mut self, exchange: &mut Exchange) -> Result {
        exchange.spare = self.staging.borrow(exchange.distances.count, exchange.spare.len);
        if exchange.distances.count == 0 {
            return Ok(());
        }
        if self.is_announced {
            self.steps.announce(exchange)?;
        }
        if self.is_active { self.steps.exchange(exchange) } else { Ok(()) }
    }
}

/// One piece of every rank's block in a buffer.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    /// Where the piece is in a block that starts at offset 0.
    piece: Span,
    call: &'a Call<'a>,
}

impl Blocks<'_> {
    /// That of `rank`.
    #[inline(always)]
    pub fn of(self, rank: u32) -> Span {
        let Self { piece, call } = self;
        let Some(listed) = call.listed else { return piece.repeated(1, call.stride).row(rank) };
        let (offset, len) = listed(piece.memory, rank);
        Span::new(piece.memory, offset, len).chunk(piece.offset, piece.len)
    }

    /// A row for each rank in the other group of `member`. `group` and `other` are the two groups
    /// of a grid. With listed blocks, `other` must have only one member.
    #[inline(always)]
    pub fn across(self, group: Group, member: u32, other: Group) -> Span {
        let stride = self.call.stride.wrapping_mul(other.stride.into());
        self.of(member * group.stride).repeated(other.size, stride)
    }
}
