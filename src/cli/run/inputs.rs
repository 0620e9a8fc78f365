//! The ranks' inputs and results: as bytes, or as ranges that the virtual NPU tracks.

use aicpu::sim::{Formula, VirtualNpu};
use aicpu::{Buffer, Communicator, Element, Result};

use super::Job;
use crate::outcome::Failure;
use crate::values::with_element;

pub enum Inputs {
    Generated(Vec<Vec<u8>>),
    Files(Vec<Vec<u8>>),
    Symbolic(VirtualNpu),
}

/// A rank's result.
#[derive(Default)]
pub struct Held {
    pub bytes: Vec<u8>,
    symbolic: Option<Buffer<u8>>,
}

impl Inputs {
    pub fn generate(job: &Job, npu: Option<&VirtualNpu>) -> Self {
        match npu.filter(|_| job.symbolic) {
            Some(npu) => Self::Symbolic(npu.clone()),
            None => Self::Generated((0..job.ranks).map(|rank| job.generate(rank)).collect()),
        }
    }

    /// This rank's input on its device. An injected fault may have made the job's larger.
    pub fn put(&self, job: &Job, comm: &Communicator) -> Result<Buffer<u8>> {
        let (rank, len) = (comm.rank(), job.input_bytes(comm.rank()) as usize);
        let buffer = comm.device().alloc(len)?;
        match self {
            Self::Symbolic(npu) => npu.symbolic_input(rank, &buffer),
            Self::Generated(all) | Self::Files(all) => {
                let bytes = &all[rank as usize];
                let known = len.min(bytes.len());
                buffer.slice(..known)?.write(&bytes[..known])?;
                buffer.slice(known..)?.write(&vec![0; len - known])?;
            }
        }
        Ok(buffer)
    }

    pub fn take(&self, result: Buffer<u8>, wanted: bool) -> Result<Held> {
        Ok(match self {
            _ if !wanted => Held::default(),
            Self::Symbolic(_) => Held { bytes: Vec::new(), symbolic: Some(result) },
            _ => Held { bytes: result.to_vec()?, symbolic: None },
        })
    }

    /// `false` if there was nothing to compare with.
    pub fn verify(&self, job: &Job, results: &[Held]) -> std::result::Result<bool, Failure> {
        let bytes = Vec::from_iter(results.iter().map(|result| &result.bytes[..]));
        match self {
            Self::Generated(inputs) => job.verify(inputs, &bytes, true),
            Self::Files(inputs) => job.verify(inputs, &bytes, false),
            Self::Symbolic(npu) => {
                for (rank, result) in
                    (0..job.ranks).zip(results).filter(|&(rank, _)| job.has_result(rank))
                {
                    let result = result.symbolic.as_ref().ok_or_else(|| {
                        Failure::failed(
                            "wrong-result",
                            &[rank],
                            format!("rank {rank} has no result"),
                        )
                    })?;
                    with_element!(job.data_type, T => prove::<T>(npu, job, rank, &result.cast()?))?;
                }
                Ok(true)
            }
        }
    }
}

fn prove<T: Element>(
    npu: &VirtualNpu,
    job: &Job,
    rank: u32,
    result: &Buffer<T>,
) -> std::result::Result<(), Failure> {
    let mut start = 0;
    for (source, bytes) in job.pieces(rank) {
        let (first, len) = (bytes.start / size_of::<T>(), bytes.len() / size_of::<T>());
        let formula = match source {
            Some(source) => Formula::copy(source, first),
            None => Formula::reduce(job.op, (0..job.ranks).map(|source| (source, first))),
        };
        npu.prove(&result.slice(start..start + len)?, &formula).map_err(|mut wrong| {
            wrong.elements = start + wrong.elements.start..start + wrong.elements.end;
            Failure::failed(
                "wrong-result",
                &[rank],
                format!("in the result of rank {rank}, {wrong}"),
            )
        })?;
        start += len;
    }
    Ok(())
}
