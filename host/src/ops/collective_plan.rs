//! From a collective's arguments to an algorithm, its resources and one launch.

use std::sync::Arc;

use aicpu_shared::operator::{COMMON_LANE, CollectiveArgs, MAX_RANKS, STAGING_PARTS};

use super::blocks::{Blocks, Data, exchange_words};
use super::estimate::Shape;
use crate::comm::{Operation, Rank};
use crate::control::Tables;
use crate::device::Region;
use crate::job::{Call, MatchHandle, MatchScope};
use crate::{Algorithm, Collective, Communicator, ReduceOp, Result, Stream, require};

/// With more ranks, a channel to each costs more than the extra steps of other algorithms.
const MESH_RANKS: u32 = 16;
/// Up to this size, handshakes take longer than the bytes.
const SMALL_BYTES: u64 = 64 << 10;

pub(super) struct Request<'a> {
    rank: &'a Arc<Rank>,
    collective: Collective,
    input: Data,
    output: Data,
    /// The elements in one block, if all are equal.
    count: Option<u64>,
    /// Otherwise, what each rank reads from the input, and where what it gives goes in the output.
    blocks: Option<[Blocks; 2]>,
    op: Option<ReduceOp>,
    root: Option<u32>,
}

impl<'a> Request<'a> {
    pub fn new(comm: &'a Communicator, collective: Collective, input: Data, output: Data) -> Self {
        Self {
            rank: &comm.rank,
            collective,
            input,
            output,
            count: None,
            blocks: None,
            op: None,
            root: None,
        }
    }

    pub fn reducing(self, op: ReduceOp) -> Self {
        Self { op: Some(op), ..self }
    }

    pub fn rooted(self, root: u32) -> Self {
        Self { root: Some(root), ..self }
    }

    /// The input and the output are so many equal blocks.
    pub fn sized(self, input_blocks: u32, output_blocks: u32) -> Result<Self> {
        let (input, output) = (self.input.count(), self.output.count());
        let count = input.checked_div(input_blocks.into()).unwrap_or(output);
        require!(
            (input, output) == (count * u64::from(input_blocks), count * u64::from(output_blocks)),
            "rank {}: {} takes {input_blocks} and gives {output_blocks} equal blocks, but the input has {input} elements and the output {output}",
            self.rank.number(),
            self.collective
        );
        Ok(Self { count: Some(count), ..self })
    }

    /// The buffers may overlap only if the smaller is exactly this block of the larger.
    pub fn in_place_at(self, block: u32) -> Result<Self> {
        let (input, output) = (&self.input.region, &self.output.region);
        let (small, large) =
            if input.len <= output.len { (input, output) } else { (output, input) };
        let in_place = small.address == large.address + u64::from(block) * small.len;
        require!(
            in_place || !input.overlaps(output),
            "the buffers of {} overlap, and one is not exactly block {block} of the other",
            self.collective
        );
        Ok(self)
    }

    pub fn uneven(self, blocks: [Blocks; 2]) -> Result<Self> {
        require!(
            !self.input.region.overlaps(&self.output.region),
            "{} cannot run in place",
            self.collective
        );
        Ok(Self { blocks: Some(blocks), ..self })
    }

    pub fn queue(self, stream: &Stream) -> Result {
        let (rank, ranks, data_type) = (self.rank, self.rank.world.size(), self.input.data_type);
        let options = &rank.context.options;
        self.input.check(rank, "input")?;
        self.output.check(rank, "output")?;
        require!(
            ranks as usize <= MAX_RANKS,
            "a collective has at most {MAX_RANKS} ranks, not {ranks}: split the communicator"
        );
        let algorithm = self.algorithm();
        if self.collective != Collective::Barrier && ranks > 1 {
            rank.require_staging(0..ranks, self.staging_needed(algorithm))?;
        }
        let (threads, idle) = (self.shape().threads(algorithm), self.count == Some(0));
        if !idle {
            rank.ensure_resources(
                threads - 1,
                self.peers(algorithm).into_iter().map(|peer| (peer, COMMON_LANE)),
            )?;
        }

        let name = self.collective.name();
        let mut operation = Operation::new(rank, stream, name, None)?;
        let strict = options.strict && self.op.is_some();
        let mode = [["opbase", "opbase, strict order"], ["offload", "offload, strict order"]]
            [usize::from(options.offload)][usize::from(strict)];
        let Self { count, op, root, .. } = self;
        let call = Call {
            op,
            root,
            method: Some(algorithm.name()),
            mode: Some(mode),
            counts: self.blocks.as_ref().map(|blocks| blocks.each_ref().map(Blocks::counts)),
            ..Call::new(name, data_type, count)
        };
        let offload = options.offload
            && !idle
            && algorithm != Algorithm::TwoLevel
            && self.collective != Collective::Barrier;
        let offered = if offload { self.offered() } else { Vec::new() };
        // Even with nothing to move it is entered, or a rank that alone has a count of 0 would go unnoticed.
        let matched = operation.post(MatchScope::Collective, call, &offered)?;
        if idle {
            return operation.begin();
        }
        let remotes = if offload {
            self.remotes(&operation, &matched, strict || algorithm == Algorithm::OneShot)?
        } else {
            Vec::new()
        };
        let args = CollectiveArgs {
            collective: self.collective as u8,
            algorithm: algorithm as u8,
            data_type: data_type as u8,
            op: op.unwrap_or(ReduceOp::Sum) as u8,
            threads: threads as u8,
            offload: (!remotes.is_empty()).into(),
            strict: strict.into(),
            reserved: 0,
            root: root.unwrap_or(0).into(),
        };
        let words = self
            .blocks
            .as_ref()
            .map(|blocks| exchange_words(blocks, data_type))
            .unwrap_or_default();
        let locals = &[self.input.region, self.output.region];
        operation.launch(&args, Tables { locals, remotes: &remotes, words: &words })
    }

    fn block_bytes(&self) -> u64 {
        let largest = || self.blocks.iter().flatten().flat_map(Blocks::counts).max();
        self.count.or_else(largest).unwrap_or(0) * self.input.data_type.size()
    }

    fn shape(&self) -> Shape<'_> {
        Shape { world: &self.rank.world, collective: self.collective, bytes: self.block_bytes() }
    }

    /// It depends only on what all ranks agree on.
    fn algorithm(&self) -> Algorithm {
        use Algorithm::{Doubling, OneShot, Ring, TwoShot};
        let options = &self.rank.context.options;
        let preferred: &[Algorithm] =
            match (self.rank.world.size() > MESH_RANKS, self.block_bytes() <= SMALL_BYTES) {
                (false, true) => &[OneShot, Doubling],
                (false, false) => &[TwoShot, OneShot],
                (true, true) => &[Doubling, Ring, OneShot],
                (true, false) => &[Ring, TwoShot, OneShot],
            };
        let keeps_order = |algorithm| {
            !options.strict || self.op.is_none() || matches!(algorithm, OneShot | TwoShot)
        };
        let usable = |&algorithm: &Algorithm| {
            self.collective.algorithms().contains(&algorithm) && keeps_order(algorithm)
        };
        let fastest = || {
            let candidates = self.collective.algorithms().iter().copied().filter(usable);
            let has_room = |&algorithm: &Algorithm| {
                self.staging_needed(algorithm) <= self.rank.world.smallest_staging
            };
            self.shape().fastest(candidates.filter(has_room))
        };
        let by_size = || preferred.iter().copied().find(usable);
        options.algorithm.filter(usable).or_else(fastest).or_else(by_size).unwrap_or(OneShot)
    }

    fn staging_needed(&self, algorithm: Algorithm) -> u64 {
        let slots = match algorithm {
            Algorithm::Ring | Algorithm::Doubling => 2,
            Algorithm::TwoLevel => self.rank.world.layout.team.max(2),
            _ => self.rank.world.size(),
        };
        STAGING_PARTS * (u64::from(slots) * self.input.data_type.size()).next_multiple_of(8)
    }

    /// The ranks that this one shakes hands with.
    fn peers(&self, algorithm: Algorithm) -> Vec<u32> {
        let (own, ranks) = (self.rank.number(), self.rank.world.size());
        let both_ways =
            |distance: u32| [(own + distance) % ranks, (own + ranks - distance) % ranks];
        let powers = (0..=ranks.ilog2()).map(|power| 1 << power);
        let mut peers = match (algorithm, self.root) {
            _ if self.collective == Collective::Barrier => powers.flat_map(both_ways).collect(),
            (Algorithm::TwoLevel, _) => {
                let team = self.rank.world.layout.team;
                (0..ranks)
                    .filter(|peer| peer / team == own / team || peer % team == own % team)
                    .collect()
            }
            (Algorithm::Ring, _) => both_ways(1).to_vec(),
            (Algorithm::Doubling, _) => powers.map(|distance| own ^ distance).collect(),
            (Algorithm::OneShot, Some(root)) if root != own => vec![root],
            _ => Vec::from_iter(0..ranks),
        };
        peers.retain(|&peer| peer != own && peer < ranks);
        peers
    }

    /// What peers may read in offload mode: both buffers, or each one's own uneven block.
    fn offered(&self) -> Vec<Region> {
        let Some([sent, _]) = &self.blocks else {
            return vec![self.input.region.clone(), self.output.region.clone()];
        };
        let block = |rank| sent.bytes(rank, self.input.data_type);
        (0..sent.0.len())
            .map(block)
            .map(|[offset, len]| self.input.region.chunk(offset, len))
            .collect()
    }

    /// The launch's remote ranges, or none if it must go through the staging buffers after all.
    fn remotes(
        &self,
        operation: &Operation,
        matched: &MatchHandle,
        in_rank_order: bool,
    ) -> Result<Vec<Region>> {
        let rank = self.rank;
        let all = operation.wait_for_buffers(matched, self.offered().len())?;
        let take = |place: usize| {
            all.iter().map(move |(&owner, offered)| operation.import(owner, &offered[place]))
        };
        if self.blocks.is_some() {
            take(rank.number() as usize).collect()
        } else if self.op.is_some()
            && in_rank_order
            && all.values().any(|buffers| buffers[0].overlaps(&buffers[1]))
        {
            // An input would be overwritten while it is still needed.
            Ok(Vec::new())
        } else {
            take(0).chain(take(1)).collect()
        }
    }
}
