//! The collectives. Each works out how long its buffers are, which C does not say.

use std::sync::Arc;

use aicpu_host::{Blocks, DataType, Stream};

use super::data::{Span, moved, reduced, typed};
use super::group::{self, Kind};
use super::{Code, Comm, Handle, Result, communicator, export_hccl, items};

const INPUT: &str = "sendBuf";
const OUTPUT: &str = "recvBuf";

fn begin(comm: Handle, stream: u64) -> Result<(Arc<Comm>, Stream)> {
    let comm = communicator(comm)?;
    let stream = comm.stream(stream)?;
    group::admits(Kind::Collective)?;
    Ok((comm, stream))
}

/// The elements in a block of `count` for each rank.
fn for_all(comm: &Comm, count: u64) -> u64 {
    count.saturating_mul(comm.ranks().into())
}

/// The blocks, and how many elements they reach over.
///
/// # Safety
/// Each pointer is null, or to a number for each rank.
unsafe fn blocks(
    comm: &Comm,
    counts: *const usize,
    offsets: *const usize,
) -> Result<(Blocks, u64)> {
    let ranks = comm.ranks() as usize;
    // SAFETY: the caller's promise.
    let (counts, offsets) = unsafe {
        (
            items("a list of counts", counts, ranks)?,
            items("a list of displacements", offsets, ranks)?,
        )
    };
    let used = counts.iter().zip(offsets).filter(|(count, _)| **count > 0);
    let end = used.map(|(count, offset)| offset.saturating_add(*count)).max();
    Ok((Blocks::new(counts, offsets)?, end.unwrap_or(0) as u64))
}

fn exchanged(sent: u32, received: u32) -> Result<DataType> {
    let data_type = moved(sent).and(moved(received))?;
    if sent != received {
        return Err(Code::Para.because(format!("sendType is {sent}, but recvType is {received}")));
    }
    Ok(data_type)
}

export_hccl! { "hccl":
    fn HcclAllReduce(input: u64, output: u64, count: u64, data_type: u32, op: u32, comm: Handle, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(comm, stream)?, reduced(data_type, op)?);
        let input = Span::aligned(INPUT, input, count, data_type)?;
        let output = Span::aligned(OUTPUT, output, count, data_type)?;
        typed!(data_type, |T| comm.all_reduce::<T>(&input.on(&comm), &output.on(&comm), op, &stream))
    }

    fn HcclReduce(input: u64, output: u64, count: u64, data_type: u32, op: u32, root: u32, comm: Handle, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(comm, stream)?, reduced(data_type, op)?);
        let input = Span::aligned(INPUT, input, count, data_type)?;
        let output = Span::aligned(OUTPUT, output, if comm.rank() == root { count } else { 0 }, data_type)?;
        typed!(data_type, |T| comm.reduce::<T>(&input.on(&comm), Some(&output.on(&comm)), op, root, &stream))
    }

    fn HcclReduceScatter(input: u64, output: u64, count: u64, data_type: u32, op: u32, comm: Handle, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(comm, stream)?, reduced(data_type, op)?);
        let input = Span::aligned(INPUT, input, for_all(&comm, count), data_type)?;
        let output = Span::aligned(OUTPUT, output, count, data_type)?;
        typed!(data_type, |T| comm.reduce_scatter::<T>(&input.on(&comm), &output.on(&comm), op, &stream))
    }

    fn HcclReduceScatterV(input: u64, counts: *const usize, offsets: *const usize, output: u64, count: u64, data_type: u32, op: u32, comm: Handle, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(comm, stream)?, reduced(data_type, op)?);
        let (blocks, reach) = blocks(&comm, counts, offsets)?;
        let input = Span::aligned(INPUT, input, reach, data_type)?;
        let output = Span::aligned(OUTPUT, output, count, data_type)?;
        typed!(data_type, |T| comm.reduce_scatter_v::<T>(&input.on(&comm), &blocks, &output.on(&comm), op, &stream))
    }

    fn HcclBroadcast(data: u64, count: u64, data_type: u32, root: u32, comm: Handle, stream: u64) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, moved(data_type)?);
        let data = Span::new("the buffer", data, count, data_type)?;
        typed!(data_type, |T| comm.broadcast::<T>(&data.on(&comm), root, &stream))
    }

    fn HcclScatter(input: u64, output: u64, count: u64, data_type: u32, root: u32, comm: Handle, stream: u64) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, moved(data_type)?);
        let input = Span::new(INPUT, input, if comm.rank() == root { for_all(&comm, count) } else { 0 }, data_type)?;
        let output = Span::new(OUTPUT, output, count, data_type)?;
        typed!(data_type, |T| comm.scatter::<T>(Some(&input.on(&comm)), &output.on(&comm), root, &stream))
    }

    fn HcclAllGather(input: u64, output: u64, count: u64, data_type: u32, comm: Handle, stream: u64) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, moved(data_type)?);
        let input = Span::new(INPUT, input, count, data_type)?;
        let output = Span::new(OUTPUT, output, for_all(&comm, count), data_type)?;
        typed!(data_type, |T| comm.all_gather::<T>(&input.on(&comm), &output.on(&comm), &stream))
    }

    fn HcclAllGatherV(input: u64, count: u64, output: u64, counts: *const usize, offsets: *const usize, data_type: u32, comm: Handle, stream: u64) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, moved(data_type)?);
        let (blocks, reach) = blocks(&comm, counts, offsets)?;
        let input = Span::new(INPUT, input, count, data_type)?;
        let output = Span::new(OUTPUT, output, reach, data_type)?;
        typed!(data_type, |T| comm.all_gather_v::<T>(&input.on(&comm), &output.on(&comm), &blocks, &stream))
    }

    fn HcclAlltoAll(input: u64, sent: u64, sent_type: u32, output: u64, received: u64, received_type: u32, comm: Handle, stream: u64) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, exchanged(sent_type, received_type)?);
        let input = Span::new(INPUT, input, for_all(&comm, sent), data_type)?;
        let output = Span::new(OUTPUT, output, for_all(&comm, received), data_type)?;
        typed!(data_type, |T| comm.all_to_all::<T>(&input.on(&comm), &output.on(&comm), &stream))
    }

    fn HcclAlltoAllV(
        input: u64, sent_counts: *const usize, sent_offsets: *const usize, sent_type: u32,
        output: u64, received_counts: *const usize, received_offsets: *const usize, received_type: u32,
        comm: Handle, stream: u64,
    ) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, exchanged(sent_type, received_type)?);
        let (sent, sent_reach) = blocks(&comm, sent_counts, sent_offsets)?;
        let (received, received_reach) = blocks(&comm, received_counts, received_offsets)?;
        let input = Span::new(INPUT, input, sent_reach, data_type)?;
        let output = Span::new(OUTPUT, output, received_reach, data_type)?;
        typed!(data_type, |T| comm.all_to_all_v::<T>(&input.on(&comm), &sent, &output.on(&comm), &received, &stream))
    }

    fn HcclAlltoAllVC(input: u64, counts: *const usize, sent_type: u32, output: u64, received_type: u32, comm: Handle, stream: u64) {
        let ((comm, stream), data_type) = (begin(comm, stream)?, exchanged(sent_type, received_type)?);
        let (own, ranks) = (comm.rank() as usize, comm.ranks() as usize);
        let counts = items("the matrix of counts", counts, ranks * ranks)?;
        let total = |first, step| counts[first..].iter().step_by(step).take(ranks).fold(0, |sum: u64, &count| sum.saturating_add(count as u64));
        let input = Span::new(INPUT, input, total(own * ranks, 1), data_type)?;
        let output = Span::new(OUTPUT, output, total(own, ranks), data_type)?;
        typed!(data_type, |T| comm.all_to_all_vc::<T>(&input.on(&comm), counts, &output.on(&comm), &stream))
    }
}

export_hccl! { "hcomm":
    fn HcclBarrier(comm: Handle, stream: u64) {
        let (comm, stream) = begin(comm, stream)?;
        Ok(comm.barrier(&stream)?)
    }
}
