//! The operations of the command line: the sizes of their inputs and results, and how to queue
//! them.

use std::fmt;
use std::sync::Arc;

use aicpu::{
    Algorithm, Buffer, Collective, Communicator, DataType, Element, Kernel, Options, Protocol,
    ReduceOp, Stream, TransferOptions,
};
use anyhow::ensure;
use clap::ValueEnum;

use super::layer::Layer;
use super::user::{Call, UserOperator};
use crate::outcome::Failure;
use crate::values::with_element;

pub const MAX_RANKS: i64 = aicpu_shared::operator::MAX_RANKS as i64;
/// The limit on all ranks' inputs and results together. The host holds each of them twice.
const MAX_TOTAL_BYTES: u64 = 8 << 30;
/// With `--symbolic`, the limit on one rank's input and result together. A device has 64 GiB, and
/// `mc2` needs each of them twice.
const MAX_SYMBOLIC_BYTES: u64 = 16 << 30;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Operation {
    /// A message from rank 0 to rank 1
    Send,
    /// An all-to-all that sends each block once a compute stream has produced it
    Mc2,
    #[value(alias = "all_reduce")]
    AllReduce,
    Reduce,
    #[value(alias = "reduce_scatter")]
    ReduceScatter,
    #[value(alias = "all_gather")]
    AllGather,
    Broadcast,
    Scatter,
    AllToAll,
    Barrier,
    /// Sends each token's row to the ranks of its experts
    Dispatch,
    /// Returns the experts' rows to their tokens
    Combine,
}

impl Operation {
    pub fn collective(self) -> Option<Collective> {
        Some(match self {
            Self::Send | Self::Mc2 | Self::Dispatch | Self::Combine => return None,
            Self::AllReduce => Collective::AllReduce,
            Self::Reduce => Collective::Reduce,
            Self::ReduceScatter => Collective::ReduceScatter,
            Self::AllGather => Collective::AllGather,
            Self::Broadcast => Collective::Broadcast,
            Self::Scatter => Collective::Scatter,
            Self::AllToAll => Collective::AllToAll,
            Self::Barrier => Collective::Barrier,
        })
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }

    /// Whether a routing decides the sizes of its inputs and results.
    pub fn is_routed(self) -> bool {
        matches!(self, Self::Dispatch | Self::Combine)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Broadcast | Self::Scatter)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}

/// An operation with all its arguments.
#[derive(Clone)]
pub struct Workload {
    pub operation: Operation,
    pub ranks: u32,
    pub data_type: DataType,
    pub op: ReduceOp,
    pub root: u32,
    pub protocol: Protocol,
    pub algorithm: Option<Algorithm>,
    pub repeats: u32,
    pub step_size: u32,
    /// For `dispatch` and `combine`.
    pub layer: Option<Arc<Layer>>,
    /// The size of one rank's input, or of the largest if they differ.
    pub bytes: u64,
    pub symbolic: bool,
    /// The operator of `--kernel`, which runs in place of the built-in one.
    pub user: Option<UserOperator>,
}

impl Workload {
    /// Refuses arguments that contradict each other.
    pub fn check(&self) -> anyhow::Result<()> {
        let Self { operation, ranks, repeats, step_size, root, .. } = *self;
        ensure!(operation != Operation::Send || ranks > 1, "send needs at least 2 ranks");
        ensure!(i64::from(ranks) <= MAX_RANKS, "a run has at most {MAX_RANKS} ranks, not {ranks}");
        ensure!(root < ranks, "the root is rank {root}, but there are {ranks} ranks");
        if operation == Operation::Mc2 {
            let (divides, turns) = (ranks % step_size == 0, u64::from(ranks) * u64::from(repeats));
            ensure!(divides, "--step-size {step_size} does not divide the {ranks} ranks");
            ensure!(
                turns <= 65535,
                "{repeats} repeats of {ranks} ranks are over the limit of 65535 turns"
            );
        } else {
            ensure!((repeats, step_size) == (1, 1), "--repeats and --step-size are for mc2");
        }
        ensure!(
            self.protocol != Protocol::Offload
                || operation != Operation::Mc2 && !operation.is_routed(),
            "{operation} always goes through the staging buffer, so it has no --mode offload"
        );
        Ok(())
    }

    /// Sets the mode and the algorithm in the communicators' options.
    pub fn configure(&self, options: Options) -> Options {
        let options = options.offload(self.protocol == Protocol::Offload);
        self.algorithm.into_iter().fold(options, Options::algorithm)
    }

    /// The same work for the built-in operator, if this is for the user's.
    pub fn builtin(&self) -> Option<Self> {
        self.user.is_some().then(|| Self { user: None, ..self.clone() })
    }

    /// The kernel to create the communicators with. With `traced`, it names its source lines.
    pub fn kernel(&self, traced: bool) -> Kernel {
        match &self.user {
            Some(user) => user.kernel(),
            None if traced => aicpu::traced_kernel(),
            None => aicpu::standard_kernel(),
        }
    }

    /// The name of the algorithm that this rank has just run, as `--algorithm` takes it.
    pub fn algorithm_run(&self, comm: &Communicator) -> Option<&'static str> {
        match self.operation.collective() {
            _ if self.user.is_some() => None,
            Some(_) => comm.last_algorithm().map(Algorithm::name),
            None => (self.protocol == Protocol::Pipelined).then_some("pipelined"),
        }
    }

    /// Turns the ranks' error into the command's.
    pub fn failure(&self, error: aicpu::Error) -> Failure {
        self.user.as_ref().and_then(|user| user.explain(&error)).unwrap_or_else(|| error.into())
    }

    /// How many ranks take part, counted from rank 0.
    pub fn participants(&self) -> u32 {
        if self.operation == Operation::Send { 2 } else { self.ranks }
    }

    pub fn has_input(&self, rank: u32) -> bool {
        match self.operation {
            Operation::Send => rank == 0,
            Operation::Broadcast | Operation::Scatter => rank == self.root,
            other => other != Operation::Barrier,
        }
    }

    pub fn has_result(&self, rank: u32) -> bool {
        match self.operation {
            Operation::Send => rank == 1,
            Operation::Reduce => rank == self.root,
            other => other != Operation::Barrier,
        }
    }

    /// The number of bytes that an input's size must be a multiple of.
    pub fn unit(&self) -> u64 {
        let in_blocks = matches!(
            self.operation,
            Operation::Mc2 | Operation::ReduceScatter | Operation::Scatter | Operation::AllToAll
        );
        self.data_type.size() * u64::from(if in_blocks { self.ranks * self.repeats } else { 1 })
    }

    /// Sets the input's size, rounded down to whole units. Only 0 is rounded to 0.
    pub fn set_size(&mut self, bytes: u64) {
        let bytes = if self.operation == Operation::Barrier { 0 } else { bytes };
        self.bytes = (bytes / self.unit()).max((bytes > 0).into()) * self.unit();
    }

    /// Makes this the work of `layer`, unless that is over the limits on memory.
    pub fn set_layer(&mut self, layer: Layer) -> anyhow::Result<()> {
        self.layer = Some(layer.into());
        self.bytes = (0..self.ranks).map(|rank| self.input_bytes(rank)).max().unwrap_or(0);
        let ((limit, used), (whose, hint)) = (self.memory_use(), self.whose_limit());
        let gib = limit >> 30;
        ensure!(used <= limit, "{whose} together have {used} bytes, and may have {gib} GiB{hint}");
        Ok(())
    }

    /// The size of a row of `layer`.
    pub fn row_bytes(&self, layer: &Layer) -> u64 {
        u64::from(layer.shape.hidden) * self.data_type.size()
    }

    pub fn input_bytes(&self, rank: u32) -> u64 {
        match &self.layer {
            Some(layer) => layer.input_rows(rank) * self.row_bytes(layer),
            None if self.has_input(rank) => self.bytes,
            None => 0,
        }
    }

    pub fn result_bytes(&self, rank: u32) -> u64 {
        if let Some(layer) = &self.layer {
            return layer.result_rows(rank) * self.row_bytes(layer);
        }
        match self.operation {
            _ if !self.has_result(rank) => 0,
            Operation::ReduceScatter | Operation::Scatter => self.bytes / u64::from(self.ranks),
            Operation::AllGather => self.bytes * u64::from(self.ranks),
            _ => self.bytes,
        }
    }

    /// The limit on memory, and how many of those bytes this work takes.
    fn memory_use(&self) -> (u64, u64) {
        let each = (0..self.ranks).map(|rank| self.input_bytes(rank) + self.result_bytes(rank));
        match self.symbolic {
            true => (MAX_SYMBOLIC_BYTES, each.max().unwrap_or(0)),
            false => (MAX_TOTAL_BYTES, each.sum()),
        }
    }

    /// What that limit applies to, and a hint at the other one.
    fn whose_limit(&self) -> (&str, &str) {
        match self.symbolic {
            true => ("a rank's input and result", ""),
            false => ("all ranks' inputs and results", ", without --symbolic"),
        }
    }

    /// The largest input of one rank that stays within the limits on memory.
    pub fn max_bytes(&self) -> u64 {
        let (limit, used) = Self { bytes: self.unit(), ..self.clone() }.memory_use();
        limit / used.max(1) * self.unit()
    }

    /// The error message for an input, described as `what`, that is over [`Self::max_bytes`].
    pub fn too_large(&self, what: &str) -> String {
        let ((limit, _), (whose, hint)) = (self.memory_use(), self.whose_limit());
        let (most, gib) = (self.max_bytes(), limit >> 30);
        format!(
            "{what} is over the limit of {most} bytes: {whose} together may have {gib} GiB{hint}"
        )
    }

    /// Allocates this rank's result. A broadcast works in place, so its root's result is `input`.
    pub fn result_buffer(
        &self,
        comm: &Communicator,
        input: &Buffer<u8>,
    ) -> aicpu::Result<Buffer<u8>> {
        if self.operation == Operation::Broadcast && comm.rank() == self.root {
            return Ok(input.clone());
        }
        comm.device().alloc(self.result_bytes(comm.rank()) as usize)
    }

    /// Queues this rank's part on `stream`. `mc2` needs a compute stream, so `run::mc2` does that.
    pub fn queue(
        &self,
        comm: &Communicator,
        input: &Buffer<u8>,
        result: &Buffer<u8>,
        stream: &Stream,
    ) -> aicpu::Result {
        if let Some(user) = &self.user {
            let Self { data_type, op, root, .. } = *self;
            let input = if self.operation == Operation::Broadcast { result } else { input };
            return user.queue(comm, Call { input, output: result, data_type, op, root }, stream);
        }
        with_element!(self.data_type, T => self.queue_typed::<T>(comm, &input.cast()?, &result.cast()?, stream))
    }

    fn queue_typed<T: Element>(
        &self,
        comm: &Communicator,
        input: &Buffer<T>,
        result: &Buffer<T>,
        stream: &Stream,
    ) -> aicpu::Result {
        let Self { op, root, protocol, .. } = *self;
        let transfer = TransferOptions::default().protocol(protocol);
        match self.operation {
            Operation::Send if comm.rank() == 0 => comm.send_with(input, 1, transfer, stream),
            Operation::Send if comm.rank() == 1 => comm.recv_with(result, 0, transfer, stream),
            Operation::Send | Operation::Mc2 => Ok(()),
            Operation::AllReduce => comm.all_reduce(input, result, op, stream),
            Operation::Reduce => comm.reduce(input, Some(result), op, root, stream),
            Operation::ReduceScatter => comm.reduce_scatter(input, result, op, stream),
            Operation::AllGather => comm.all_gather(input, result, stream),
            Operation::Broadcast => comm.broadcast(result, root, stream),
            Operation::Scatter => comm.scatter(Some(input), result, root, stream),
            Operation::AllToAll => comm.all_to_all(input, result, stream),
            Operation::Barrier => comm.barrier(stream),
            Operation::Dispatch | Operation::Combine => {
                self.layer.iter().try_for_each(|layer| layer.queue(comm, [input, result], stream))
            }
        }
    }
}
