//! What each operation takes and gives, and how it is queued.

use std::fmt;

use aicpu::{
    Algorithm, Buffer, Collective, Communicator, DataType, Element, Options, Protocol, ReduceOp,
    Stream, TransferOptions,
};
use anyhow::{Context, ensure};
use clap::ValueEnum;

use super::inject::{Field, lookalike};
use super::{MAX_RANKS, MAX_SYMBOLIC_BYTES, MAX_TOTAL_BYTES};
use crate::values::with_element;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Operation {
    /// From rank 0 to rank 1
    Send,
    /// An all-to-all paced by a compute side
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
}

impl Operation {
    fn collective(self) -> Option<Collective> {
        Some(match self {
            Self::Send | Self::Mc2 => return None,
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

    fn has_root(self) -> bool {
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
pub struct Job {
    pub operation: Operation,
    pub ranks: u32,
    pub data_type: DataType,
    pub op: ReduceOp,
    pub root: u32,
    pub protocol: Protocol,
    pub algorithm: Option<Algorithm>,
    pub repeats: u32,
    pub step_size: u32,
    /// The input of a rank that has one.
    pub bytes: u64,
    pub symbolic: bool,
}

impl Job {
    /// Takes `--algorithm`. Its hyphen is optional.
    pub fn choose(&mut self, name: &str) -> anyhow::Result<()> {
        let is = |known: &str| {
            known.replace('-', "").eq_ignore_ascii_case(&name.replace(['-', '_'], ""))
        };
        if self.operation == Operation::Send {
            ensure!(
                is("pipelined") && self.protocol == Protocol::OpBase,
                "the only --algorithm of send is pipelined, with --mode opbase"
            );
            self.protocol = Protocol::Pipelined;
            return Ok(());
        }
        let known =
            self.operation.collective().context("mc2 has no choice of --algorithm")?.algorithms();
        let names = Vec::from_iter(known.iter().map(|algorithm| algorithm.name())).join(", ");
        let found = known.iter().find(|algorithm| is(algorithm.name()));
        self.algorithm = Some(*found.with_context(|| {
            format!("{} has no algorithm {name:?}, only {names}", self.operation)
        })?);
        Ok(())
    }

    pub fn check(&self) -> anyhow::Result<()> {
        let Self { operation, ranks, repeats, step_size, root, .. } = *self;
        ensure!(operation != Operation::Send || ranks > 1, "send needs at least 2 ranks");
        ensure!(i64::from(ranks) <= MAX_RANKS, "a run has at most {MAX_RANKS} ranks, not {ranks}");
        ensure!(root < ranks, "the root is rank {root}, but there are {ranks} ranks");
        if operation == Operation::Mc2 {
            ensure!(
                ranks.is_multiple_of(step_size),
                "--step-size {step_size} does not divide the {ranks} ranks"
            );
            ensure!(
                u64::from(ranks) * u64::from(repeats) <= 65535,
                "{repeats} repeats of {ranks} ranks are over the limit of 65535 turns"
            );
            ensure!(
                self.protocol != Protocol::Offload,
                "mc2 always goes through the staging buffer, so it has no --mode offload"
            );
        } else {
            ensure!((repeats, step_size) == (1, 1), "--repeats and --step-size are for mc2");
        }
        Ok(())
    }

    pub fn adjust(&self, options: Options) -> Options {
        self.algorithm
            .into_iter()
            .fold(options.offload(self.protocol == Protocol::Offload), Options::algorithm)
    }

    /// The ranks below this take part.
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

    pub fn has_field(&self, field: Field) -> bool {
        match field {
            Field::Dtype | Field::Count => self.operation != Operation::Barrier,
            Field::Op => self.operation.reduces(),
            Field::Root => self.operation.has_root(),
        }
    }

    /// An input is a whole number of these.
    pub fn unit(&self) -> u64 {
        let in_blocks = matches!(
            self.operation,
            Operation::Mc2 | Operation::ReduceScatter | Operation::Scatter | Operation::AllToAll
        );
        self.data_type.size() * u64::from(if in_blocks { self.ranks * self.repeats } else { 1 })
    }

    /// Rounds down, but not to nothing.
    pub fn fit(&mut self, bytes: u64) {
        let bytes = if self.operation == Operation::Barrier { 0 } else { bytes };
        self.bytes = (bytes / self.unit()).max((bytes > 0).into()) * self.unit();
    }

    pub fn input_bytes(&self, rank: u32) -> u64 {
        if self.has_input(rank) { self.bytes } else { 0 }
    }

    pub fn result_bytes(&self, rank: u32) -> u64 {
        match self.operation {
            _ if !self.has_result(rank) => 0,
            Operation::ReduceScatter | Operation::Scatter => self.bytes / u64::from(self.ranks),
            Operation::AllGather => self.bytes * u64::from(self.ranks),
            _ => self.bytes,
        }
    }

    pub fn max_bytes(&self) -> u64 {
        let smallest = Self { bytes: self.unit(), ..self.clone() };
        let each =
            (0..self.ranks).map(|rank| smallest.input_bytes(rank) + smallest.result_bytes(rank));
        let (limit, used) = match self.symbolic {
            true => (MAX_SYMBOLIC_BYTES, each.max().unwrap_or(0)),
            false => (MAX_TOTAL_BYTES, each.sum()),
        };
        limit / used.max(1) * self.unit()
    }

    pub fn too_large(&self, what: &str) -> String {
        let reason = match self.symbolic {
            true => format!(
                "a rank's input and result together may have {} GiB",
                MAX_SYMBOLIC_BYTES >> 30
            ),
            false => format!(
                "all ranks' inputs and results together may have {} GiB, without --symbolic",
                MAX_TOTAL_BYTES >> 30
            ),
        };
        format!("{what} is over the limit of {} bytes: {reason}", self.max_bytes())
    }

    /// Makes one argument differ from the other ranks'.
    pub fn change(&mut self, field: Field) {
        match field {
            Field::Dtype => self.data_type = lookalike(self.data_type),
            Field::Count => self.bytes += self.unit(),
            Field::Op => {
                self.op = if self.op == ReduceOp::Max { ReduceOp::Min } else { ReduceOp::Max }
            }
            Field::Root => self.root = (self.root + 1) % self.ranks,
        }
    }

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

    /// Any operation but `mc2`, which needs a compute side.
    pub fn queue(
        &self,
        comm: &Communicator,
        input: &Buffer<u8>,
        result: &Buffer<u8>,
        stream: &Stream,
    ) -> aicpu::Result {
        with_element!(self.data_type, T => self.queue_typed::<T>(comm, &input.cast()?, &result.cast()?, stream))
    }

    fn queue_typed<T: Element>(
        &self,
        comm: &Communicator,
        input: &Buffer<T>,
        result: &Buffer<T>,
        stream: &Stream,
    ) -> aicpu::Result {
        let (Self { op, root, .. }, transfer) =
            (self.clone(), TransferOptions::default().protocol(self.protocol));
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
        }
    }
}
