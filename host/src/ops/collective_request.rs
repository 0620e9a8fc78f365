//! Checks a collective's arguments, acquires what its plan needs, and launches it.

use std::collections::BTreeSet;
use std::sync::Arc;

use aicpu_shared::algorithms::{self, Memory, Offload, Order, Span, staging_part_bytes};
use aicpu_shared::operator::{COMMON_LANE, CollectiveArgs, MAX_RANKS};

use super::blocks::{Blocks, Data, exchange_words};
use crate::comm::{Operation, Rank};
use crate::control::Tables;
use crate::device::Region;
use crate::job::{Call, MatchHandle, MatchScope};
use crate::planner::{Choice, Conditions};
use crate::{Collective, Communicator, LinkType, ReduceOp, Result, Stream, require};

/// One rank's call of a collective.
pub(super) struct Request<'a> {
    rank: &'a Arc<Rank>,
    collective: Collective,
    input: Data,
    output: Data,
    /// The elements in one block, if all are equal.
    count: Option<u64>,
    /// For a `_v` collective, each rank's block of the input and of the output.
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

    /// Requires the input and the output to be these numbers of equal blocks.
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

    /// Lets the buffers overlap only if the smaller is exactly this block of the larger.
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
        if options.offload {
            rank.require_native("offload mode")?;
        }
        let strict = options.strict && self.op.is_some();
        let words =
            self.blocks.as_ref().map_or(Vec::new(), |lists| exchange_words(lists, data_type));
        let Choice { algorithm, ref plan } = *self.choose(strict, &words)?;
        rank.history.lock().last_algorithm = Some(algorithm);
        if ranks > 1 {
            rank.require_staging(0..ranks, plan.staging_bytes)?;
        }
        let is_empty = self.count == Some(0);
        if !is_empty {
            rank.ensure_resources(
                plan.helpers,
                plan.peers.iter().map(|&peer| (peer, COMMON_LANE)),
            )?;
        }

        let name = self.collective.name();
        let mut operation = Operation::new(rank, stream, name, None)?;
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
        let has_data = !is_empty && self.collective != Collective::Barrier;
        let offloads = algorithm.definition().offload;
        let offload = options.offload && has_data && offloads != Offload::Never;
        let offered = if offload { self.offered() } else { Vec::new() };
        // An empty call is posted too, or a rank that alone has a count of 0 would go unnoticed.
        let matched = operation.post(MatchScope::Collective, call, &offered)?;
        if is_empty {
            return operation.begin();
        }
        let may_overlap = op.is_none() || (!strict && offloads == Offload::Always);
        let remotes = match matched.filter(|_| offload) {
            Some(matched) => self.remotes(&operation, &matched, &plan.peers, may_overlap)?,
            None => Vec::new(),
        };
        // A NIC's queue serves one thread at a time.
        let has_nic = rank.world.hosting.is_some() && rank.endpoint().links.contains(&LinkType::Ub);
        let args = CollectiveArgs {
            collective: self.collective as u8,
            algorithm: algorithm as u8,
            data_type: data_type as u8,
            op: op.unwrap_or(ReduceOp::Sum) as u8,
            threads: plan.helpers as u8 + 1,
            offload: (!remotes.is_empty()).into(),
            strict: strict.into(),
            exclusive_channels: has_nic.into(),
            root: root.unwrap_or(0).into(),
        };
        let locals = &[self.input.region, self.output.region];
        operation.launch(&args, Tables { locals, remotes: &remotes, words: &words })
    }

    fn choose(&self, strict: bool, words: &[u64]) -> Result<Arc<Choice>> {
        let (rank, world) = (self.rank, &self.rank.world);
        // Only the root of a Reduce has an output, but every rank plans the root's work too.
        let block_bytes = self.count.unwrap_or(0) * self.input.data_type.size();
        let call = algorithms::Call {
            rank: rank.number(),
            ranks: world.size(),
            team_size: world.layout.team,
            root: self.root.unwrap_or(0),
            input: Span::new(Memory::Input, self.input.region.len),
            output: Span::new(Memory::Output, self.output.region.len.max(block_bytes)),
            data_type: self.input.data_type,
            order: if strict { Order::Rank } else { Order::Any },
            // With too little staging there must still be a plan, which says how much is needed.
            partial_bytes: staging_part_bytes(world.smallest_staging).max(16),
        };
        let conditions = Conditions {
            layout: &world.layout,
            figures: &world.figures,
            smallest_staging: world.smallest_staging,
            requested: rank.context.options.algorithm,
        };
        rank.choices.get(self.collective, &call, words, &conditions)
    }

    /// What peers may read in offload mode. That is both buffers, or for a `_v` collective the
    /// block that each peer gets.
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

    /// The ranks' buffers, as the launch's remote ranges. Only `peers` are known to be reachable,
    /// so the other ranks' ranges are empty. The list is empty if the call must be staged after
    /// all, because some rank's buffers overlap and the algorithm does not allow that.
    fn remotes(
        &self,
        operation: &Operation,
        matched: &MatchHandle,
        peers: &BTreeSet<u32>,
        may_overlap: bool,
    ) -> Result<Vec<Region>> {
        let rank = self.rank;
        let all = operation.wait_for_buffers(matched, self.offered().len())?;
        let take = |place: usize| {
            all.iter().map(move |(&owner, offered)| match peers.contains(&owner) {
                true => operation.import(owner, &offered[place]),
                false => Ok(self.input.region.chunk(0, 0)),
            })
        };
        if self.blocks.is_some() {
            take(rank.number() as usize).collect()
        } else if !may_overlap && all.values().any(|buffers| buffers[0].overlaps(&buffers[1])) {
            Ok(Vec::new())
        } else {
            take(0).chain(take(1)).collect()
        }
    }
}
