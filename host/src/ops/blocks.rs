//! The buffer arguments of operations, and their checks.

use crate::comm::Rank;
use crate::device::Region;
use crate::{Buffer, DataType, Element, Result, require};

/// HCCL's limit on the elements of one call.
const MAX_COUNT: u64 = 0x7_FFFF_FFFF;

/// A buffer whose element type is a run-time value, so that each operation is compiled only once.
#[derive(Clone, Debug)]
pub struct Data {
    pub region: Region,
    pub data_type: DataType,
}

impl<T: Element> From<&Buffer<T>> for Data {
    fn from(buffer: &Buffer<T>) -> Self {
        Self { region: buffer.region.clone(), data_type: T::DATA_TYPE }
    }
}

impl Data {
    pub fn count(&self) -> u64 {
        self.region.len / self.data_type.size()
    }

    /// Refuses a buffer that is too long or on another device. `what` is its role in the call.
    pub(super) fn check(&self, rank: &Rank, what: &str) -> Result {
        require!(
            self.count() <= MAX_COUNT,
            "rank {}: the {what} has {} elements, and the limit is {MAX_COUNT}",
            rank.number(),
            self.count()
        );
        rank.device().require_own(what, self.region.device())
    }
}

/// Where each rank's block lies in a buffer, in elements.
///
#[doc = example!(3 ranks)]
/// let own = device.upload(&vec![comm.rank(); comm.rank() as usize])?;
/// let all = device.alloc(3)?;
/// comm.all_gather_v(&own, &all, &Blocks::packed([0, 1, 2]), &stream)?;
/// stream.synchronize()?;
/// assert_eq!(all.to_vec()?, [1, 2, 2]);
#[doc = example!(end)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocks(pub(super) Vec<(u64, u64)>);

impl Blocks {
    /// Creates blocks in which block `r` has `counts[r]` elements and starts at `offsets[r]`.
    pub fn new(counts: &[usize], offsets: &[usize]) -> Result<Self> {
        require!(
            counts.len() == offsets.len(),
            "there are {} counts but {} offsets",
            counts.len(),
            offsets.len()
        );
        Ok(Self(
            offsets
                .iter()
                .zip(counts)
                .map(|(&offset, &count)| (offset as u64, count as u64))
                .collect(),
        ))
    }

    /// Creates blocks of these sizes, one after the other.
    pub fn packed(counts: impl IntoIterator<Item = usize>) -> Self {
        let place = |next: &mut u64, count: usize| {
            Some((std::mem::replace(next, next.saturating_add(count as u64)), count as u64))
        };
        Self(counts.into_iter().scan(0, place).collect())
    }

    /// The same `count` elements for every rank.
    pub(super) fn repeated(count: usize, ranks: u32) -> Self {
        Self(vec![(0, count as u64); ranks as usize])
    }

    pub(super) fn even(what: &str, count: u64, ranks: u32) -> Result<Self> {
        require!(
            count.is_multiple_of(ranks.into()),
            "the {count} elements of the {what} do not make {ranks} equal blocks"
        );
        Ok(Self::packed((0..ranks).map(|_| (count / u64::from(ranks)) as usize)))
    }

    pub(super) fn counts(&self) -> Vec<u64> {
        self.0.iter().map(|&(_, count)| count).collect()
    }

    /// Refuses blocks that leave a buffer of `len` elements, or that overlap in one that is
    /// written.
    pub(super) fn check(&self, what: &str, len: u64, ranks: u32, written: bool) -> Result {
        require!(
            self.0.len() == ranks as usize,
            "the {what} has {} blocks for {ranks} ranks",
            self.0.len()
        );
        let mut used =
            Vec::from_iter(self.0.iter().enumerate().filter(|(_, (_, count))| *count > 0));
        used.sort_by_key(|(_, block)| **block);
        let mut free_from = 0;
        for (rank, &(offset, count)) in used {
            require!(
                offset.saturating_add(count) <= len,
                "block {rank} of the {what}, {count} elements at {offset}, leaves its {len} elements"
            );
            require!(
                !written || offset >= free_from,
                "block {rank} of the {what} overlaps another"
            );
            free_from = offset + count;
        }
        Ok(())
    }

    /// A block's offset and length in bytes.
    pub(super) fn bytes(&self, rank: usize, data_type: DataType) -> [u64; 2] {
        let (offset, count) = self.0[rank];
        if count == 0 { [0, 0] } else { [offset * data_type.size(), count * data_type.size()] }
    }
}

/// Validates an all-to-all between buffers of `lens` elements, and returns the blocks that it sends
/// and receives. With no `blocks`, each buffer is divided equally.
pub fn exchange_blocks(
    rank: &Rank,
    [input, output]: [&Data; 2],
    lens: [u64; 2],
    blocks: Option<[&Blocks; 2]>,
) -> Result<[Blocks; 2]> {
    let ranks = rank.world.size();
    input.check(rank, "input")?;
    output.check(rank, "output")?;
    require!(!input.region.overlaps(&output.region), "an all-to-all cannot run in place");
    let [sent, received] = match blocks {
        Some(blocks) => blocks.map(Blocks::clone),
        None => [Blocks::even("input", lens[0], ranks)?, Blocks::even("output", lens[1], ranks)?],
    };
    sent.check("input", lens[0], ranks, false)?;
    received.check("output", lens[1], ranks, true)?;
    let own = rank.number() as usize;
    require!(
        sent.0[own].1 == received.0[own].1,
        "rank {own} sends itself {} elements but expects {}",
        sent.0[own].1,
        received.0[own].1
    );
    Ok([sent, received])
}

/// The launch's table of words: for each rank, the offset and length of what is sent to it and of
/// what is received from it.
pub fn exchange_words([sent, received]: &[Blocks; 2], data_type: DataType) -> Vec<u64> {
    (0..sent.0.len())
        .flat_map(|rank| [sent.bytes(rank, data_type), received.bytes(rank, data_type)])
        .flatten()
        .collect()
}
