//! The tasks that a task loader takes, and the stream tasks that they stand for.

use std::sync::Arc;

use crate::comm::Rank;
use crate::device::{HostTask, Region};
use crate::transport::{Channel, HOST_LANE};
use crate::{Buffer, Error, NotifyIndex, Result, ThreadId, Timeout, require};

const ACK: usize = 0;
const DATA: usize = 1;

/// A task for a [`TaskLoader`](crate::TaskLoader) to issue. A `link` is an index into the peers
/// that the loader was prepared with.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum LoaderTask {
    /// Records notify `index` of `target`.
    Record { target: ThreadId, index: NotifyIndex },
    /// Waits for the thread's own notify `index`, for at most `timeout`.
    Wait { index: NotifyIndex, timeout: Timeout },
    /// Copies `source` to the start of `destination`.
    Copy { destination: Buffer<u8>, source: Buffer<u8> },
    /// Tells the peer that this rank's buffer is ready for it.
    TxAck { link: usize },
    /// Waits for the peer's `TxAck`.
    RxAck { link: usize },
    /// Tells the peer that this rank has finished with its buffer.
    TxDataSignal { link: usize },
    /// Waits for the peer's `TxDataSignal`.
    RxDataSignal { link: usize },
    /// Writes each buffer of `ranges` to its offset in the peer's staging buffer.
    TxAsync { link: usize, ranges: Vec<(u64, Buffer<u8>)> },
    /// Reads each buffer of `ranges` from its offset in the peer's staging buffer.
    RxAsync { link: usize, ranges: Vec<(u64, Buffer<u8>)> },
}

/// Validates `task` for `thread`, and converts it into stream tasks.
pub fn resolve(
    rank: &Rank,
    thread: ThreadId,
    links: &[Arc<dyn Channel>],
    task: LoaderTask,
) -> Result<Vec<HostTask>> {
    let channel = |link: usize| {
        links.get(link).ok_or_else(|| {
            Error::Invalid(format!("there is no link {link}: the loader has {}", links.len()))
        })
    };
    let (device, timeout) = (rank.device(), rank.context.options.timeout);
    // The part of the peer's staging buffer that `local` is copied to or from.
    let remote = |channel: &dyn Channel, offset: u64, local: &Region| {
        device.require_own("buffer", local.device())?;
        let (staging, bytes) = (&channel.peer_staging().outbox, local.len);
        let remote = staging.chunk(offset, bytes);
        let (fits, size) = (remote.len == bytes, staging.len);
        require!(
            fits,
            "{bytes} bytes at offset {offset} leave the peer's staging buffer of {size}"
        );
        Ok(remote)
    };
    let notify = |thread, index| rank.threads.lock().get(thread)?.notify(index);
    let writes = matches!(task, LoaderTask::TxAsync { .. });
    Ok(vec![match task {
        LoaderTask::Record { target, index } => HostTask::Record(notify(target, index)?),
        LoaderTask::Wait { index, timeout } => HostTask::Wait(notify(thread, index)?, timeout),
        LoaderTask::Copy { destination, source } => {
            let destination = destination.region.chunk(0, source.region.len);
            HostTask::copy(device, &destination, &source.region, None)?
        }
        LoaderTask::TxAck { link } => channel(link)?.record(ACK),
        LoaderTask::RxAck { link } => channel(link)?.wait(ACK, timeout),
        LoaderTask::TxDataSignal { link } => channel(link)?.record(DATA),
        LoaderTask::RxDataSignal { link } => channel(link)?.wait(DATA, timeout),
        LoaderTask::TxAsync { link, ranges } | LoaderTask::RxAsync { link, ranges } => {
            let channel = &**channel(link)?;
            let copy = |(offset, local): (u64, Buffer<u8>)| {
                let remote = remote(channel, offset, &local.region)?;
                let (to, from) =
                    if writes { (remote, local.region) } else { (local.region, remote) };
                HostTask::transfer(to, from, None)
            };
            return ranges.into_iter().map(copy).collect();
        }
    }])
}

/// Connects the channels through which host streams reach `peers`.
pub fn host_channels(rank: &Rank, peers: &[u32]) -> Result<Vec<Arc<dyn Channel>>> {
    peers.iter().try_for_each(|&peer| rank.require_other(peer))?;
    rank.ensure_resources(0, peers.iter().map(|&peer| (peer, HOST_LANE)))?;
    let channels = rank.channels.lock();
    Ok(peers.iter().map(|&peer| channels[&(peer, HOST_LANE)].clone()).collect())
}
