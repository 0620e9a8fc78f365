//! The ranks' inputs and results. They are real bytes, or with `--symbolic` only ranges whose
//! origin the virtual NPU tracks.

use aicpu::sim::{Formula, VirtualNpu};
use aicpu::{Buffer, Communicator, Element};

use super::Workload;
use super::expected::Source;
use crate::outcome::Failure;
use crate::values::with_element;

pub enum Inputs {
    Generated(Vec<Vec<u8>>),
    Files(Vec<Vec<u8>>),
    Symbolic(VirtualNpu),
}

/// One rank's result: its bytes, or with `--symbolic` the device buffer that holds it.
#[derive(Default)]
pub struct RankResult {
    pub bytes: Vec<u8>,
    symbolic: Option<Buffer<u8>>,
}

impl Inputs {
    pub fn generate(work: &Workload, npu: Option<&VirtualNpu>) -> Self {
        match npu.filter(|_| work.symbolic) {
            Some(npu) => Self::Symbolic(npu.clone()),
            None => Self::Generated((0..work.ranks).map(|rank| work.generate(rank)).collect()),
        }
    }

    /// Puts this rank's input on its device. If an injected mismatch has made the count larger, the
    /// rest is filled with zeros.
    pub fn upload(&self, work: &Workload, comm: &Communicator) -> aicpu::Result<Buffer<u8>> {
        let (rank, len) = (comm.rank(), work.input_bytes(comm.rank()) as usize);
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

    /// Collects a rank's result for verification, unless it is not `wanted`.
    pub fn download(&self, result: Buffer<u8>, wanted: bool) -> aicpu::Result<RankResult> {
        Ok(match self {
            _ if !wanted => RankResult::default(),
            Self::Symbolic(_) => RankResult { bytes: Vec::new(), symbolic: Some(result) },
            _ => RankResult { bytes: result.to_vec()?, symbolic: None },
        })
    }

    /// Verifies all ranks' results. Returns `false` if there is nothing to compare them with.
    pub fn verify(&self, work: &Workload, results: &[RankResult]) -> Result<bool, Failure> {
        let bytes = Vec::from_iter(results.iter().map(|result| &result.bytes[..]));
        match self {
            Self::Generated(inputs) => work.verify(inputs, &bytes, true),
            Self::Files(inputs) => work.verify(inputs, &bytes, false),
            Self::Symbolic(npu) => {
                for rank in (0..work.ranks).filter(|&rank| work.has_result(rank)) {
                    let missing = || wrong_result(rank, format!("rank {rank} has no result"));
                    let result = results[rank as usize].symbolic.as_ref().ok_or_else(missing)?;
                    with_element!(work.data_type, T => prove::<T>(npu, work, rank, &result.cast()?))?;
                }
                Ok(true)
            }
        }
    }
}

fn wrong_result(rank: u32, message: String) -> Failure {
    Failure::failed("wrong-result", &[rank], message)
}

/// Checks that each piece of `result` is the expected copy or reduction of the inputs.
fn prove<T: Element>(
    npu: &VirtualNpu,
    work: &Workload,
    rank: u32,
    result: &Buffer<T>,
) -> Result<(), Failure> {
    let mut start = 0;
    for (source, bytes) in work.result_pieces(rank) {
        let (first, len) = (bytes.start / size_of::<T>(), bytes.len() / size_of::<T>());
        let piece = result.slice(start..start + len)?;
        let proof = match source {
            Source::Input(source) => npu.prove(&piece, &Formula::copy(source, first)),
            Source::Reduced => {
                let operands = (0..work.ranks).map(|source| (source, first));
                npu.prove(&piece, &Formula::reduce(work.op, operands))
            }
            // Zeros come from no input, so they are real bytes.
            Source::Zeros if piece.cast::<u8>()?.to_vec()?.iter().all(|&byte| byte == 0) => Ok(()),
            Source::Zeros => {
                let message =
                    format!("the result of rank {rank} lacks zeros from element {start} on");
                return Err(wrong_result(rank, message));
            }
        };
        proof.map_err(|mut wrong| {
            wrong.elements = start + wrong.elements.start..start + wrong.elements.end;
            wrong_result(rank, format!("in the result of rank {rank}, {wrong}"))
        })?;
        start += len;
    }
    Ok(())
}
