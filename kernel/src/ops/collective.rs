//! The collectives: the calls that kernels make, and the entry point that the host launches.
//!
//! Both run an algorithm's schedule from `aicpu_shared::algorithms`.

use aicpu_shared::Collective;
use aicpu_shared::algorithms::{Call, Cut, Helpers, Listed, Memory, Method};
use aicpu_shared::operator::CollectiveArgs;

use super::argument;
use super::steps::{Resources, with_steps};
use crate::{Algorithm, DataType, Fault, Launch, Local, ReduceOp, Reduction, Result};

/// Where the ranks' blocks lie in a collective's buffers.
#[derive(Clone, Copy)]
pub(super) enum Blocks<'b> {
    /// They fill the buffers, without gaps.
    Packed,
    /// They have so many bytes, and start `stride` apart.
    Strided { bytes: u64, stride: u64 },
    /// A function gives each, and the longest has so many bytes.
    Listed(Listed<'b>, u64),
}

/// Any data type and operator, whether the copy engine has it or not.
type Operator = (DataType, ReduceOp);

/// The collectives, on the main thread. Every rank makes the same calls, and the host has
/// asked for a channel to each rank with `KernelCall::peers`.
///
/// If a collective does not have the requested algorithm, it runs the first of
/// `Collective::algorithms`.
#[derive(Clone, Copy)]
pub struct Collectives<'l, 'a> {
    launch: &'l Launch<'a>,
    operator: Operator,
    root: u32,
}

impl<'l, 'a> Collectives<'l, 'a> {
    /// The collectives of this launch. They stage data through the outbox, which may be the inbox too.
    pub fn new(launch: &'l Launch<'a>) -> Self {
        Self { launch, operator: (DataType::U8, ReduceOp::Sum), root: 0 }
    }

    /// Every rank gets the reduction of all inputs.
    pub fn all_reduce(
        &self,
        input: Local,
        output: Local,
        operator: Operator,
        algorithm: Algorithm,
    ) -> Result {
        Self { operator, ..*self }.run(Collective::AllReduce, algorithm, input, output)
    }

    /// `root` gets the reduction of all inputs. The other ranks pass an empty `output`.
    pub fn reduce(&self, input: Local, output: Local, operator: Operator, root: u32) -> Result {
        Self { operator, root, ..*self }.run(Collective::Reduce, Algorithm::OneShot, input, output)
    }

    /// Each rank gets the reduction of its block of the inputs.
    pub fn reduce_scatter(
        &self,
        input: Local,
        output: Local,
        operator: Operator,
        algorithm: Algorithm,
    ) -> Result {
        Self { operator, ..*self }.run(Collective::ReduceScatter, algorithm, input, output)
    }

    /// Every rank gets every input, in rank order.
    pub fn all_gather(&self, input: Local, output: Local, algorithm: Algorithm) -> Result {
        self.run(Collective::AllGather, algorithm, input, output)
    }

    /// Every rank's `data` becomes `root`'s.
    pub fn broadcast(&self, data: Local, root: u32, algorithm: Algorithm) -> Result {
        Self { root, ..*self }.run(Collective::Broadcast, algorithm, data, data)
    }

    /// Each rank gets its block of `root`'s input. The other ranks pass an empty `input`.
    pub fn scatter(&self, input: Local, output: Local, root: u32) -> Result {
        Self { root, ..*self }.run(Collective::Scatter, Algorithm::OneShot, input, output)
    }

    /// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
    pub fn all_to_all(&self, input: Local, output: Local) -> Result {
        self.run(Collective::AllToAll, Algorithm::OneShot, input, output)
    }

    /// No rank's queue goes past this point before every rank's queue has reached it.
    pub fn barrier(&self) -> Result {
        let nothing = self.launch.outbox().chunk(0, 0);
        self.run(Collective::Barrier, Algorithm::Doubling, nothing, nothing)
    }

    fn run(
        &self,
        collective: Collective,
        algorithm: Algorithm,
        input: Local,
        output: Local,
    ) -> Result {
        let listed = collective.algorithms().iter().copied();
        let method = core::iter::once(algorithm)
            .chain(listed)
            .find_map(|algorithm| algorithm.definition().method(collective, false));
        self.queue((collective, method), ([input, output], Blocks::Packed), None)
    }

    /// Queues the collective as the host has planned it in `args`, or else on the main thread.
    #[inline(never)]
    fn queue<'b>(
        &self,
        (collective, method): (Collective, Option<Method>),
        ([input, output], blocks): ([Local<'b>; 2], Blocks),
        args: Option<&CollectiveArgs>,
    ) -> Result {
        let Self { launch, operator: operator @ (data_type, _), root } = *self;
        let method = method.ok_or(Fault::BadArgument { index: 0, value: collective as u64 })?;
        if root >= launch.ranks() {
            return Err(Fault::BadArgument { index: 8, value: root.into() });
        }
        let (bytes, stride, listed) = match blocks {
            Blocks::Packed => {
                let bytes = collective.piecewise_bytes([input.len(), output.len()], launch.ranks());
                (bytes, bytes, None)
            }
            Blocks::Strided { bytes, stride } => (bytes, stride, None),
            Blocks::Listed(listed, longest) => (longest, longest, Some(listed)),
        };
        let call = Call {
            collective,
            rank: launch.rank(),
            ranks: launch.ranks(),
            team_size: launch.team_size(),
            root,
            bytes,
            stride,
            data_type,
            is_strict: args.is_some_and(|args| args.strict != 0),
            chain: args.map_or(1, |args| args.chain.into()),
            listed,
        };
        if call.ranks == 1 {
            let own = |buffer: Local<'b>, memory| {
                let (offset, len) = listed.map_or((0, call.bytes), |listed| listed(memory, 0));
                buffer.chunk(offset, len)
            };
            return launch.main().copy(own(output, Memory::Output), own(input, Memory::Input));
        }
        let helpers = args.map_or(Helpers::default(), |args| Helpers {
            near: args.near_helpers.into(),
            far: args.far_helpers.into(),
        });
        let cut = match args {
            Some(args) => Cut { piece_bytes: args.piece_bytes, pipelines: args.pipelines.into() },
            None => {
                let bytes = launch.min_staging_bytes();
                let cut = method.plain_cut(&call, bytes);
                cut.map_err(|needed| Fault::StagingTooSmall { bytes, needed })?
            }
        };
        if cut.piece_bytes[0] == 0 {
            return Err(Fault::BadArgument { index: 9, value: 0 });
        }
        let crews = if cut.pieces(call.bytes) > 1 { args.map_or(1, |args| args.crews) } else { 1 };
        let resources = Resources { helpers, crews, buffers: [input, output], operator };
        with_steps(launch, &resources, &|steps| method.run(&call, steps, cut))
    }
}

/// Queues the collective that the host has planned in `args`.
#[inline(never)]
pub(super) fn run_planned(
    launch: &Launch,
    args: &CollectiveArgs,
    buffers: [Local; 2],
    blocks: Blocks,
) -> Result {
    let (collective, operator) = decode(args)?;
    let algorithm = argument(1, args.algorithm, Algorithm::from_code)?;
    let method = algorithm.definition().method(collective, args.offload != 0);
    let collectives = Collectives { launch, operator, root: args.root };
    collectives.queue((collective, method), (buffers, blocks), Some(args))
}

#[inline(always)]
fn decode(args: &CollectiveArgs) -> Result<(Collective, Operator)> {
    let collective = argument(0, args.collective, Collective::from_code)?;
    let data_type = argument(2, args.data_type, DataType::from_code)?;
    Ok((collective, (data_type, argument(3, args.op, ReduceOp::from_code)?)))
}

/// The offset and length of a block of a `_v` collective, from the launch's words.
fn listed_block(launch: &Launch, memory: Memory, rank: u32) -> Result<(u64, u64)> {
    let first = 4 * rank as usize + if memory == Memory::Output { 2 } else { 0 };
    Ok((launch.word(first)?, launch.word(first + 1)?))
}

/// The length of the longest listed block. It also finds a block that is missing or out of bounds.
#[inline(never)]
fn longest_block(launch: &Launch) -> Result<u64> {
    let mut longest = 0;
    for rank in 0..launch.ranks() {
        for (buffer, memory) in [Memory::Input, Memory::Output].into_iter().enumerate() {
            let (offset, len) = listed_block(launch, memory, rank)?;
            longest = launch.local(buffer)?.slice(offset, len)?.len().max(longest);
        }
    }
    Ok(longest)
}

/// Runs the collective that [`CollectiveArgs`] describes.
pub fn collective_entry(launch: &Launch, args: &CollectiveArgs) -> Result {
    let (input, output) = (launch.local(0)?, launch.local(1)?);
    launch.name(input, "input");
    launch.name(output, "output");
    let (collective, (data_type, op)) = decode(args)?;
    // A replay would not see new blocks or peers' addresses, and would skip the AICPU's own work.
    if collective.lists_blocks() {
        let block = |memory, rank| listed_block(launch, memory, rank).unwrap_or_default();
        let blocks = Blocks::Listed(&block, longest_block(launch)?);
        return run_planned(launch, args, [input, output], blocks);
    }
    let queue = &mut || run_planned(launch, args, [input, output], Blocks::Packed);
    if args.offload != 0 || collective.reduces() && Reduction::new(data_type, op).is_err() {
        return queue();
    }
    launch.cached_if_repeated(zerocopy::transmute!(*args), [input, output], queue)
}
