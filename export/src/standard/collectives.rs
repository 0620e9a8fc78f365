//! The collectives. A C pointer has no length, so each function derives the lengths of its buffers
//! from its counts.

use aicpu_host::{Blocks, Communicator, DataType, Stream};

use super::arguments::Role::{InPlace, Input, Output};
use super::arguments::{UserBuffer, copy_type, reduction, with_type};
use super::group;
use super::handles::{CallKind, Handles, Rank};
use super::operators::operators;
use crate::ensure;
use crate::ffi::{HcclComm, Result, c_slice};

/// Looks up a collective's communicator and stream, and checks that any open group allows the call.
///
/// # Safety
/// As for [`Handles::resolve`].
pub unsafe fn begin(handles: &dyn Handles, comm: HcclComm, stream: u64) -> Result<(Rank, Stream)> {
    // SAFETY: the caller guarantees it.
    let found = unsafe { handles.resolve(comm, stream, CallKind::Collective) }?;
    group::check_kind(CallKind::Collective).map(|()| found)
}

/// The length of a buffer that holds `count` elements for each rank.
fn times_ranks(comm: &Communicator, count: u64) -> u64 {
    count.saturating_mul(comm.ranks().into())
}

/// Reads the counts and displacements of a `V` collective. It also returns the length, in elements,
/// of a buffer that covers all the blocks.
///
/// # Safety
/// Each pointer is null, or points to one number for each rank.
unsafe fn blocks(
    comm: &Communicator,
    counts: *const usize,
    offsets: *const usize,
) -> Result<(Blocks, u64)> {
    // SAFETY: the caller guarantees it.
    let per_rank = |what, list| unsafe { c_slice(what, list, comm.ranks() as usize) };
    let counts = per_rank("a list of counts", counts)?;
    let offsets = per_rank("a list of displacements", offsets)?;
    let used = counts.iter().zip(offsets).filter(|(count, _)| **count > 0);
    let end = used.map(|(count, offset)| offset.saturating_add(*count)).max();
    Ok((Blocks::new(counts, offsets)?, end.unwrap_or(0) as u64))
}

/// Decodes the two data types of an all-to-all, which must be equal.
fn common_type(sent: u32, received: u32) -> Result<DataType> {
    let data_type = copy_type(sent).and(copy_type(received))?;
    ensure!(sent == received, Para, "sendType is {sent}, but recvType is {received}");
    Ok(data_type)
}

operators! { export_collectives in collectives, handles:
    fn HcclAllReduce(input: u64, output: u64, count: u64, data_type: u32, op: u32, comm: u64, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(handles, comm, stream)?, reduction(data_type, op)?);
        let input = UserBuffer::aligned(Input, input, count, data_type)?;
        let output = UserBuffer::aligned(Output, output, count, data_type)?;
        with_type!(data_type, |T| comm.all_reduce::<T>(&input.on(&comm)?, &output.on(&comm)?, op, &stream))
    }

    fn HcclReduce(input: u64, output: u64, count: u64, data_type: u32, op: u32, root: u32, comm: u64, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(handles, comm, stream)?, reduction(data_type, op)?);
        let input = UserBuffer::aligned(Input, input, count, data_type)?;
        let output = UserBuffer::aligned(Output, output, if comm.rank() == root { count } else { 0 }, data_type)?;
        with_type!(data_type, |T| comm.reduce::<T>(&input.on(&comm)?, Some(&output.on(&comm)?), op, root, &stream))
    }

    fn HcclReduceScatter(input: u64, output: u64, count: u64, data_type: u32, op: u32, comm: u64, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(handles, comm, stream)?, reduction(data_type, op)?);
        let input = UserBuffer::aligned(Input, input, times_ranks(&comm, count), data_type)?;
        let output = UserBuffer::aligned(Output, output, count, data_type)?;
        with_type!(data_type, |T| comm.reduce_scatter::<T>(&input.on(&comm)?, &output.on(&comm)?, op, &stream))
    }

    fn HcclReduceScatterV(input: u64, counts: *const usize, offsets: *const usize, output: u64, count: u64, data_type: u32, op: u32, comm: u64, stream: u64) {
        let ((comm, stream), (data_type, op)) = (begin(handles, comm, stream)?, reduction(data_type, op)?);
        let (blocks, len) = blocks(&comm, counts, offsets)?;
        let input = UserBuffer::aligned(Input, input, len, data_type)?;
        let output = UserBuffer::aligned(Output, output, count, data_type)?;
        with_type!(data_type, |T| comm.reduce_scatter_v::<T>(&input.on(&comm)?, &blocks, &output.on(&comm)?, op, &stream))
    }

    fn HcclBroadcast(data: u64, count: u64, data_type: u32, root: u32, comm: u64, stream: u64) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, copy_type(data_type)?);
        let data = UserBuffer::new(InPlace, data, count, data_type)?;
        with_type!(data_type, |T| comm.broadcast::<T>(&data.on(&comm)?, root, &stream))
    }

    fn HcclScatter(input: u64, output: u64, count: u64, data_type: u32, root: u32, comm: u64, stream: u64) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, copy_type(data_type)?);
        let input = UserBuffer::new(Input, input, if comm.rank() == root { times_ranks(&comm, count) } else { 0 }, data_type)?;
        let output = UserBuffer::new(Output, output, count, data_type)?;
        with_type!(data_type, |T| comm.scatter::<T>(Some(&input.on(&comm)?), &output.on(&comm)?, root, &stream))
    }

    fn HcclAllGather(input: u64, output: u64, count: u64, data_type: u32, comm: u64, stream: u64) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, copy_type(data_type)?);
        let input = UserBuffer::new(Input, input, count, data_type)?;
        let output = UserBuffer::new(Output, output, times_ranks(&comm, count), data_type)?;
        with_type!(data_type, |T| comm.all_gather::<T>(&input.on(&comm)?, &output.on(&comm)?, &stream))
    }

    fn HcclAllGatherV(input: u64, count: u64, output: u64, counts: *const usize, offsets: *const usize, data_type: u32, comm: u64, stream: u64) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, copy_type(data_type)?);
        let (blocks, len) = blocks(&comm, counts, offsets)?;
        let input = UserBuffer::new(Input, input, count, data_type)?;
        let output = UserBuffer::new(Output, output, len, data_type)?;
        with_type!(data_type, |T| comm.all_gather_v::<T>(&input.on(&comm)?, &output.on(&comm)?, &blocks, &stream))
    }

    fn HcclAlltoAll(input: u64, sent: u64, sent_type: u32, output: u64, received: u64, received_type: u32, comm: u64, stream: u64) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, common_type(sent_type, received_type)?);
        let input = UserBuffer::new(Input, input, times_ranks(&comm, sent), data_type)?;
        let output = UserBuffer::new(Output, output, times_ranks(&comm, received), data_type)?;
        with_type!(data_type, |T| comm.all_to_all::<T>(&input.on(&comm)?, &output.on(&comm)?, &stream))
    }

    fn HcclAlltoAllV(
        input: u64, sent_counts: *const usize, sent_offsets: *const usize, sent_type: u32,
        output: u64, received_counts: *const usize, received_offsets: *const usize, received_type: u32,
        comm: u64, stream: u64,
    ) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, common_type(sent_type, received_type)?);
        let (sent, sent_len) = blocks(&comm, sent_counts, sent_offsets)?;
        let (received, received_len) = blocks(&comm, received_counts, received_offsets)?;
        let input = UserBuffer::new(Input, input, sent_len, data_type)?;
        let output = UserBuffer::new(Output, output, received_len, data_type)?;
        with_type!(data_type, |T| comm.all_to_all_v::<T>(&input.on(&comm)?, &sent, &output.on(&comm)?, &received, &stream))
    }

    fn HcclAlltoAllVC(input: u64, counts: *const usize, sent_type: u32, output: u64, received_type: u32, comm: u64, stream: u64) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, common_type(sent_type, received_type)?);
        let (own, ranks) = (comm.rank() as usize, comm.ranks() as usize);
        let counts = c_slice("the matrix of counts", counts, ranks * ranks)?;
        let total = |first, step| counts[first..].iter().step_by(step).take(ranks).fold(0, |sum: u64, &count| sum.saturating_add(count as u64));
        let input = UserBuffer::new(Input, input, total(own * ranks, 1), data_type)?;
        let output = UserBuffer::new(Output, output, total(own, ranks), data_type)?;
        with_type!(data_type, |T| comm.all_to_all_vc::<T>(&input.on(&comm)?, counts, &output.on(&comm)?, &stream))
    }
}
