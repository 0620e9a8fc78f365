//! The collectives: the calls that kernels make, and the entry point that the host launches.
//!
//! Both run an algorithm's schedule from `aicpu_shared::algorithms`.

use aicpu_shared::Collective;
use aicpu_shared::algorithms::{Call, Memory, Order, Span, staging_part_bytes};
use aicpu_shared::operator::CollectiveArgs;

use super::argument;
use super::exchange::QueueSteps;
use crate::{Algorithm, DataType, Fault, Launch, Local, ReduceOp, Result};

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
    threads: usize,
    offload: bool,
    exclusive_channels: bool,
    order: Order,
}

impl<'l, 'a> Collectives<'l, 'a> {
    /// The collectives of this launch. They stage data through the outbox, which may be the inbox too.
    pub fn new(launch: &'l Launch<'a>) -> Self {
        let operator = (DataType::U8, ReduceOp::Sum);
        let (offload, exclusive_channels) = (false, false);
        Self {
            launch,
            operator,
            root: 0,
            threads: 1,
            offload,
            exclusive_channels,
            order: Order::Any,
        }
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

    #[inline(always)]
    fn run(
        &self,
        collective: Collective,
        algorithm: Algorithm,
        input: Local,
        output: Local,
    ) -> Result {
        let Self { launch, operator: (data_type, op), root, threads, offload, order, .. } = *self;
        let schedule = algorithm
            .schedule(collective)
            .or_else(|| collective.algorithms().first()?.schedule(collective))
            .ok_or(Fault::BadArgument { index: 0, value: collective as u64 })?;
        let part_bytes = staging_part_bytes(launch.min_staging_bytes());
        let call = Call {
            rank: launch.rank(),
            ranks: launch.ranks(),
            team_size: launch.team_size(),
            root,
            input: Span::new(Memory::Input, input.len()),
            output: Span::new(Memory::Output, output.len()),
            data_type,
            order,
            partial_bytes: part_bytes,
        };
        let mut steps = QueueSteps {
            launch,
            input,
            output,
            data_type,
            op,
            part_bytes,
            threads,
            offload,
            exclusive_channels: self.exclusive_channels,
            landing: None,
        };
        schedule(&call, &mut steps)
    }
}

/// Runs the collective that [`CollectiveArgs`] describes.
pub fn collective_entry(launch: &Launch, args: &CollectiveArgs) -> Result {
    let (input, output) = (launch.local(0)?, launch.local(1)?);
    launch.name(input, "input");
    launch.name(output, "output");
    let algorithm = argument(1, args.algorithm, Algorithm::from_code)?;
    let collectives = Collectives {
        launch,
        operator: (
            argument(2, args.data_type, DataType::from_code)?,
            argument(3, args.op, ReduceOp::from_code)?,
        ),
        root: args.root.try_into().unwrap_or(u32::MAX),
        threads: args.threads.into(),
        offload: args.offload != 0,
        exclusive_channels: args.exclusive_channels != 0,
        order: if args.strict != 0 { Order::Rank } else { Order::Any },
    };
    collectives.run(argument(0, args.collective, Collective::from_code)?, algorithm, input, output)
}
