//! Checks a collective's arguments, and launches it.

use std::collections::BTreeSet;
use std::sync::Arc;

use aicpu_shared::sqe::Opcode;

use super::blocks::{Blocks, Data, exchange_words};
use super::plan;
use crate::comm::{Operation, Rank};
use crate::control::Tables;
use crate::device::Region;
use crate::job::{Call, MatchHandle, MatchScope};
use crate::planner::{Plan, Shape};
use crate::{Collective, Communicator, ReduceOp, Result, Stream, require};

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
        let (rank, data_type) = (self.rank, self.input.data_type);
        let options = &rank.context.options;
        self.input.check(rank, "input")?;
        self.output.check(rank, "output")?;
        if options.offload {
            rank.require_native("offload mode")?;
        }
        let words =
            self.blocks.as_ref().map_or(Vec::new(), |lists| exchange_words(lists, data_type));
        let shape = self.shape(&words);
        let plan @ Plan { algorithm, offloads, .. } = plan::plan(rank, shape)?;
        rank.history.lock().last_algorithm = Some(algorithm);
        let acquire = || plan::acquire(rank, &shape, &plan, self.op.unwrap_or(ReduceOp::Sum));
        let args = (self.count != Some(0)).then(acquire).transpose()?;

        let name = self.collective.name();
        let mut operation = Operation::new(rank, stream, name, None)?;
        let mode = [["opbase", "opbase, strict order"], ["offload", "offload, strict order"]]
            [usize::from(options.offload)][usize::from(shape.is_strict)];
        let Self { count, op, root, .. } = self;
        let call = Call {
            op,
            root,
            method: Some(algorithm.name()),
            mode: Some(mode),
            counts: self.blocks.as_ref().map(|blocks| blocks.each_ref().map(Blocks::counts)),
            ..Call::new(name, data_type, count)
        };
        let offload = offloads && args.is_some();
        let offered = if offload { self.offered() } else { Vec::new() };
        // An empty call is posted too, or a rank that alone has a count of 0 would go unnoticed.
        let matched = operation.post(MatchScope::Collective, call, &offered)?;
        let Some(args) = args else { return operation.begin() };
        let remotes = match matched.filter(|_| offload) {
            Some(matched) => self.remotes(&operation, &matched, &plan.peers)?,
            None => Vec::new(),
        };
        let locals = &[self.input.region, self.output.region];
        operation.launch(&args, Tables { locals, remotes: &remotes, words: &words })
    }

    fn shape(&self, words: &[u64]) -> Shape {
        let (rank, data_type) = (self.rank, self.input.data_type);
        let lens = [self.input.region.len, self.output.region.len];
        let longest_block = words.iter().skip(1).step_by(2).copied().max();
        let bytes =
            longest_block.unwrap_or(self.collective.piecewise_bytes(lens, rank.world.size()));
        Shape {
            root: self.root.unwrap_or(0),
            reduces_on_aicpu: self.op.is_some_and(|op| Opcode::for_reduce(data_type, op).is_none()),
            ..plan::shape(rank, self.collective, bytes, data_type)
        }
    }

    /// What peers may read in offload mode. That is the input, or for a `_v` collective the block
    /// that each peer gets.
    fn offered(&self) -> Vec<Region> {
        let Some([sent, _]) = &self.blocks else { return vec![self.input.region.clone()] };
        let block = |rank| sent.bytes(rank, self.input.data_type);
        (0..sent.0.len())
            .map(block)
            .map(|[offset, len]| self.input.region.chunk(offset, len))
            .collect()
    }

    /// What each rank offers to this one, as the launch's remote ranges. Only `peers` are known to
    /// be reachable, so the other ranks' ranges are empty.
    fn remotes(
        &self,
        operation: &Operation,
        matched: &MatchHandle,
        peers: &BTreeSet<u32>,
    ) -> Result<Vec<Region>> {
        let all = operation.wait_for_buffers(matched, self.offered().len())?;
        let place = if self.blocks.is_some() { self.rank.number() as usize } else { 0 };
        let import = |(&owner, offered): (&u32, &Vec<_>)| match peers.contains(&owner) {
            true => self.rank.import(owner, &offered[place]),
            false => Ok(self.input.region.chunk(0, 0)),
        };
        all.iter().map(import).collect()
    }
}
