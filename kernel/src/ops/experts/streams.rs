//! Where each expert's run of rows lies in its stream, and in the buffer of the experts' rows.

use core::num::NonZeroU32;
use core::ops::Range;

use aicpu_shared::experts::MAX_EXPERTS;

/// A number for each expert, or for each pair of a rank and one of this rank's experts.
pub type Table = heapless::Vec<u32, MAX_EXPERTS>;

/// The streams between this rank and every rank, in one direction.
#[derive(Clone, Copy)]
pub struct Streams<'t> {
    /// For each rank, and each expert of the stream: the row at which that expert's run ends.
    pub ends: &'t [u32],
    pub experts_per_rank: NonZeroU32,
}

impl Streams<'_> {
    /// Turns each expert's number of rows into the end of its run.
    pub fn accumulate(counts: &mut [u32], experts_per_rank: NonZeroU32) {
        for stream in counts.chunks_mut(experts_per_rank.get() as usize) {
            stream.iter_mut().fold(0, |end, count| {
                *count += end;
                *count
            });
        }
    }

    /// The index of an expert of the stream with `rank`, in a [`Table`].
    #[inline(always)]
    pub fn index(self, rank: u32, expert: u32) -> usize {
        (rank * self.experts_per_rank.get() + expert) as usize
    }

    /// The rows of that stream that are the run of `expert`.
    #[inline(always)]
    pub fn run(self, rank: u32, expert: u32) -> Range<u32> {
        let (index, end) = (self.index(rank, expert), |at| self.ends.get(at).copied().unwrap_or(0));
        (if expert == 0 { 0 } else { end(index - 1) })..end(index)
    }

    /// The rows in the stream with `rank`.
    #[inline(always)]
    pub fn rows(self, rank: u32) -> u32 {
        self.run(rank, self.experts_per_rank.get() - 1).end
    }

    /// The rows in the longest stream.
    pub fn longest(self) -> u32 {
        self.ends.iter().copied().max().unwrap_or(0)
    }

    /// For streams that arrive: notes the first row of each run among this rank's experts' rows,
    /// and each expert's number of rows. It returns the number of all rows.
    pub fn place(self, ranks: u32, first_rows: &mut [u32], totals: &mut [u32]) -> u64 {
        let mut next = 0_u64;
        for (expert, total) in (0..self.experts_per_rank.get()).zip(totals) {
            let start = next;
            for rank in 0..ranks {
                first_rows
                    .get_mut(self.index(rank, expert))
                    .into_iter()
                    .for_each(|it| *it = next as u32);
                next += self.run(rank, expert).len() as u64;
            }
            *total = (next - start) as u32;
        }
        next
    }
}
