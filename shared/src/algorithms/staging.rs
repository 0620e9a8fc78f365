//! Hands out the staging memory of one piece, at the same offsets on every rank.

use super::span::{Memory, Span};

/// Where the pieces of one route have their staging memory.
///
/// In a pipeline, what a schedule takes is an array with an element for each piece that can be
/// using it, and the pieces take the elements in turn.
#[derive(Clone, Copy, Default)]
pub struct Staging {
    /// The first byte that is not taken.
    top: u64,
    /// The end of all that has been used.
    pub end: u64,
    /// 0 if only one piece is under way at a time.
    pipelines: u32,
    /// The number of stages that the schedule has.
    stages: u32,
    /// The piece's number.
    piece: u64,
}

impl Staging {
    /// For a `piece` in one of some `pipelines`, whose route has the memory from `start` on.
    pub fn pipelined(start: u64, pipelines: u32, stages: u32, piece: u64) -> Self {
        Self { top: start, end: start, pipelines, stages, piece }
    }

    /// Takes `rows` rows of `len` bytes, from `stage` to the schedule's end.
    #[inline(always)]
    pub fn take(&mut self, stage: u32, rows: u32, len: u64) -> Span {
        self.take_for(self.stages.saturating_sub(stage), rows, len)
    }

    /// As [`take`](Self::take), for a single stage.
    #[inline(always)]
    pub fn borrow(&mut self, rows: u32, len: u64) -> Span {
        let top = self.top;
        let span = self.take_for(1, rows, len);
        if self.pipelines == 0 {
            self.top = top;
        }
        span
    }

    #[inline(always)]
    fn take_for(&mut self, stages: u32, rows: u32, len: u64) -> Span {
        let (users, bytes) =
            ((u64::from(stages) * u64::from(self.pipelines)).max(1), len.wrapping_mul(rows.into()));
        let offset = self.top.wrapping_add(bytes.wrapping_mul(self.piece % users));
        self.top = self.top.wrapping_add(bytes.wrapping_mul(users));
        self.end = self.end.max(self.top);
        Span::new(Memory::Staging, offset, len).repeated(rows, len)
    }
}
