//! What each operation takes and gives, how it is queued, and what its result should be.

use std::fmt;

use aicpu::{Buffer, Communicator, DataType, Protocol, Stream, TransferOptions};
use anyhow::ensure;
use clap::ValueEnum;

use super::MAX_TOTAL_BYTES;
use super::inject::{Field, lookalike};
use crate::outcome::Failure;
use crate::values::with_element;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Operation {
    /// From rank 0 to rank 1
    Send,
    /// An all-to-all paced by a compute side
    Mc2,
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
    pub protocol: Protocol,
    pub repeats: u32,
    pub step_size: u32,
    /// The input of a rank that has one.
    pub bytes: u64,
}

impl Job {
    pub fn check(&self) -> anyhow::Result<()> {
        let Self { operation, ranks, repeats, step_size, .. } = *self;
        ensure!(operation != Operation::Send || ranks > 1, "send needs at least 2 ranks");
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

    /// The ranks below this take part.
    pub fn participants(&self) -> u32 {
        if self.operation == Operation::Send { 2 } else { self.ranks }
    }

    pub fn has_input(&self, rank: u32) -> bool {
        self.operation != Operation::Send || rank == 0
    }

    pub fn has_result(&self, rank: u32) -> bool {
        self.operation != Operation::Send || rank == 1
    }

    pub fn has_field(&self, field: Field) -> bool {
        matches!(field, Field::Dtype | Field::Count)
    }

    /// An input is a whole number of these.
    pub fn unit(&self) -> u64 {
        let blocks = if self.operation == Operation::Mc2 { self.ranks * self.repeats } else { 1 };
        self.data_type.size() * u64::from(blocks)
    }

    pub fn fit(&mut self, bytes: u64) {
        self.bytes = (bytes / self.unit()).max((bytes > 0).into()) * self.unit();
    }

    pub fn input_bytes(&self, rank: u32) -> u64 {
        if self.has_input(rank) { self.bytes } else { 0 }
    }

    fn result_bytes(&self, rank: u32) -> u64 {
        if self.has_result(rank) { self.bytes } else { 0 }
    }

    pub fn max_bytes(&self) -> u64 {
        let smallest = Self { bytes: self.unit(), ..self.clone() };
        let all: u64 = (0..self.ranks)
            .map(|rank| smallest.input_bytes(rank) + smallest.result_bytes(rank))
            .sum();
        MAX_TOTAL_BYTES / all.max(1) * self.unit()
    }

    pub fn too_large(&self, what: &str) -> String {
        format!(
            "{what} is over the limit of {} bytes: all ranks' inputs and results together may have {} GiB",
            self.max_bytes(),
            MAX_TOTAL_BYTES >> 30
        )
    }

    /// Makes one argument differ from the other ranks'.
    pub fn change(&mut self, field: Field, _rank: u32) {
        match field {
            Field::Dtype => self.data_type = lookalike(self.data_type),
            _ => self.bytes += self.unit(),
        }
    }

    pub fn generate(&self, rank: u32) -> Vec<u8> {
        let mut bytes = vec![0; self.input_bytes(rank) as usize];
        fastrand::Rng::with_seed(rank.into()).fill(&mut bytes);
        bytes
    }

    pub fn result_buffer(
        &self,
        comm: &Communicator,
        _input: &Buffer<u8>,
    ) -> aicpu::Result<Buffer<u8>> {
        comm.device().alloc(self.result_bytes(comm.rank()) as usize)
    }

    pub fn queue(
        &self,
        comm: &Communicator,
        input: &Buffer<u8>,
        result: &Buffer<u8>,
        stream: &Stream,
    ) -> aicpu::Result {
        let options = TransferOptions::default().protocol(self.protocol);
        with_element!(self.data_type, T => match comm.rank() {
            0 => comm.send_with::<T>(&input.cast()?, 1, options, stream),
            1 => comm.recv_with::<T>(&result.cast()?, 0, options, stream),
            _ => Ok(()),
        })
    }

    /// Compares with a plain computation.
    pub fn verify(
        &self,
        inputs: &[Vec<u8>],
        results: &[Vec<u8>],
        _generated: bool,
    ) -> Result<bool, Failure> {
        for rank in (0..self.ranks).filter(|&rank| self.has_result(rank)) {
            let ranks = self.ranks as usize;
            let block = self.bytes as usize / (ranks * self.repeats as usize);
            let expected = match self.operation {
                Operation::Send => vec![&inputs[0][..]],
                Operation::Mc2 => Vec::from_iter((0..ranks * self.repeats as usize).map(|index| {
                    &inputs[index % ranks][(index - index % ranks + rank as usize) * block..]
                        [..block]
                })),
            };
            let mut rest = &results[rank as usize][..];
            if !expected.iter().all(|piece| rest.split_off(..piece.len()) == Some(piece)) {
                return Err(Failure::failed(
                    "wrong-result",
                    &[rank],
                    format!("the result of rank {rank} differs from a plain computation"),
                ));
            }
        }
        Ok(true)
    }
}
