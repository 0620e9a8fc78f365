//! Streams and memory that a C caller owns, and waits on them. This is not a stable interface.

use std::time::Duration;

use crate::comm::Rank;
use crate::device::{RawStream, Region, Watcher, poll_interval};
use crate::runtime::{EventHandle, PhysicalId, Pod, StreamHandle, StreamTask};
use crate::{Buffer, Communicator, Device, Element, Error, Figures, Result, Stream};

/// Wraps a stream that the caller created on `device`, and will destroy.
pub fn stream(device: &Device, handle: StreamHandle) -> Result<Stream> {
    // The runtime refuses this unless the stream belongs to the device.
    device.call(|runtime, id| runtime.queue_ids(id, handle))?;
    Ok(Stream::over(RawStream { device: device.clone(), handle, owned: false }))
}

/// Wraps memory that the caller allocated on `device`, and keeps until the work that uses it has
/// run. It need not be aligned.
pub fn buffer<T: Element>(device: &Device, address: u64, bytes: u64) -> Buffer<T> {
    Buffer::new(Region::borrowed(device, address, bytes))
}

/// Queues a task of the caller's. If the stream is full, it polls while it waits.
pub fn enqueue(stream: &Stream, task: StreamTask) -> Result {
    stream.inner.make_room(1)?;
    stream.inner.enqueue(task, [])
}

/// Makes waits for `stream` poll the communicators that have work on `leader`. Call it before
/// `stream` waits for `leader`, so that it fails with them.
pub fn follow(stream: &Stream, leader: &Stream) {
    leader.inner.watchers::<Rank>().iter().for_each(|rank| rank.watch(stream));
}

/// Makes `later` wait for what `earlier` has queued so far.
pub fn order(earlier: &Stream, later: &Stream) -> Result {
    [earlier, later].into_iter().try_for_each(|stream| stream.inner.make_room(1))?;
    follow(later, earlier);
    later.inner.order_after(&earlier.inner)
}

/// Waits for `stream` to drain, or only to reach `event`. It returns `false` if `limit` runs out
/// first.
pub fn wait(stream: &Stream, event: Option<EventHandle>, limit: Duration) -> Result<bool> {
    let (device, shared) = (stream.device(), &stream.inner);
    // Time counts from the last operation, so that many short waits still lead to a check for a
    // hang.
    let earlier = shared.watchers::<Rank>().iter().map(|rank| since_last_operation(rank)).min();
    let (start, mut waited) = (device.now(), Duration::ZERO);
    loop {
        let slice = poll_interval(waited).min(limit.saturating_sub(waited));
        let poll = |slice| shared.try_synchronize(slice, earlier.unwrap_or_default() + waited);
        let done = match event {
            None => poll(slice)?,
            Some(event) => {
                let reached =
                    device.call(|runtime, id| runtime.synchronize_event(id, event, slice))?;
                poll(Duration::ZERO)? || reached
            }
        };
        waited = device.now() - start;
        if done || waited >= limit {
            return Ok(done);
        }
    }
}

/// Discards the work on `stream` that has not run, which fails the communicators that it belongs
/// to.
pub fn abandon(stream: &Stream) {
    if matches!(wait(stream, None, Duration::ZERO), Ok(false)) {
        stream.inner.abort(Error::Invalid("the program gave up its stream".into()));
    }
}

/// As [`Communicator::status`], after asking the device about any queued work.
pub fn poll(comm: &Communicator) -> Result {
    let rank = &comm.rank;
    comm.status()?;
    if rank.busy_streams().is_empty() {
        return Ok(());
    }
    rank.poll(rank.epoch(), since_last_operation(rank))
}

/// Where the device of `rank` is: in its server, and in its super-pod if it has one.
pub fn location(comm: &Communicator, rank: u32) -> Result<(PhysicalId, Option<Pod>)> {
    comm.rank.require_peer("rank asked for", rank)?;
    let member = &comm.rank.world.job.members[rank as usize];
    Ok((member.physical_id, member.pod))
}

/// The modelled performance of the links of `comm`.
pub fn figures(comm: &Communicator) -> Figures {
    comm.rank.world.figures
}

fn since_last_operation(rank: &Rank) -> Duration {
    let (now, history) = (rank.device().now(), rank.history.lock());
    history.get(history.issued).map_or(Duration::ZERO, |last| now.saturating_sub(last.at))
}
