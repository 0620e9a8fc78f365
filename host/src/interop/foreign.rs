//! Streams and memory that a C caller owns. This is not a stable interface.
//!
//! The caller waits for its streams through the runtime, and the watchdog polls for it.

use std::fmt::Display;

use crate::comm::Rank;
pub use crate::device::{Blocked, Limited, StreamOwner, describe_holders, explain_replay};
use crate::device::{RawStream, Region, Replayed};
use crate::runtime::{PhysicalId, Pod, Pointee, Reach, RuntimeError, StreamHandle};
use crate::{Buffer, Communicator, Device, Element, Error, Figures, Result, Stream, Wait};

/// Wraps a stream that the caller created on `device`, and will destroy. `owner` is told why the
/// stream's work is discarded.
///
/// # Safety
/// The stream must be the caller's own. Before it is aborted or destroyed, the caller must call
/// [`abandon`].
pub unsafe fn stream(
    owner: Box<dyn StreamOwner>,
    device: &Device,
    handle: StreamHandle,
) -> Result<Stream> {
    // The runtime refuses this unless the stream belongs to the device.
    device.call(|runtime, id| runtime.queue_ids(id, handle))?;
    Ok(Stream::over(RawStream { device: device.clone(), handle, owned: false }, owner))
}

/// Wraps memory that the caller allocated on `device`. It need not be aligned.
///
/// # Safety
/// The caller must own the memory, and keep it until the work that uses it has run.
pub unsafe fn buffer<T: Element>(device: &Device, address: u64, bytes: u64) -> Buffer<T> {
    Buffer::new(Region::borrowed(device, address, bytes))
}

/// Refuses a buffer that the tasks of `comm` could not access, if the runtime can tell. `role` is
/// what the buffer is to the call, such as "input".
pub fn check_buffer(comm: &Communicator, role: impl Display, address: u64, needed: u64) -> Result {
    if needed == 0 {
        return Ok(());
    }
    let (device, members) = (comm.device(), &comm.rank.world.job.members);
    // Connecting to a rank of this server enables peer access to its device.
    let is_peer = |owner| {
        members.iter().any(|it| (it.machine, it.physical_id) == (device.info().machine, owner))
    };
    let fault = match device.call(|runtime, id| runtime.pointee(id, address))? {
        Some(Pointee::Nothing) => "is not device memory".into(),
        Some(Pointee::Freed) => "has been freed".into(),
        Some(Pointee::Allocation { owner, reach, .. })
            if reach == Reach::NeedsMapping
                || reach == Reach::NeedsPeerAccess && !is_peer(owner) =>
        {
            let (theirs, own) = (owner.number(), device.physical_id().number());
            format!(
                "is memory of another device, physical device {theirs}, which the rank's device {own} cannot access"
            )
        }
        Some(Pointee::Allocation { offset, bytes, .. }) if needed > bytes - offset => {
            match offset {
                0 => format!("needs {needed} bytes, and its allocation has {bytes}"),
                _ => format!(
                    "needs {needed} bytes, and its allocation has {} left: it starts at byte {offset} of {bytes}",
                    bytes - offset
                ),
            }
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!(
        "rank {}'s {role} {fault} (the pointer is {address:#x})",
        comm.rank()
    )))
}

/// Makes `later` wait for what `earlier` has queued so far, and fail with its communicators.
pub fn order(earlier: &Stream, later: &Stream) -> Result {
    earlier.inner.release_if_finished();
    later.inner.order_after(&earlier.inner)?;
    if later.inner.graph().is_none() {
        earlier.inner.watchers::<Rank>().iter().for_each(|rank| rank.watch(later));
    }
    Ok(())
}

/// Discards the work on `stream` that has not run, which fails the communicators that it belongs
/// to. Call it before the stream is aborted or destroyed.
pub fn abandon(stream: &Stream) {
    // The work is that of the process that this one was forked from.
    if stream.device().is_inherited() {
        return std::mem::forget(stream.clone());
    }
    stream.inner.mark_reported();
    if !stream.inner.release_if_finished() {
        stream.inner.abandon();
    }
}

/// Notes that a wait for `stream` is returning `error` to the program. Unless we caused that, the
/// communicators that have work on the stream fail.
pub fn on_failed_wait(stream: &Stream, error: RuntimeError) {
    stream.inner.on_task_failure(Error::runtime(stream.device().ordinal(), error));
    let _ = stream.inner.ensure_intact();
    stream.inner.mark_reported();
}

/// Says what each communicator with unfinished work on one of `streams` is waiting for.
pub fn explain_delay(streams: &[Stream]) -> Vec<String> {
    let busy = streams.iter().filter(|stream| !stream.inner.release_if_finished());
    let mut ranks = Vec::from_iter(busy.flat_map(|stream| stream.inner.watchers::<Rank>()));
    ranks.sort_by_key(std::sync::Arc::as_ptr);
    ranks.dedup_by_key(|rank| std::sync::Arc::as_ptr(rank));
    ranks.iter().filter_map(|rank| rank.explain_delay()).collect()
}

/// Describes the operation that the program `process` is [`Blocked`] on, if that cannot end before
/// this process has called it too.
pub fn held_up_by_this_process(process: u32) -> Option<Wait> {
    Rank::all().iter().find_map(|rank| rank.holds_up(process))
}

/// As [`Communicator::status`], after asking the device about any queued work.
pub fn poll(comm: &Communicator) -> Result {
    comm.rank.busy_streams().iter().for_each(|stream| stream.poll());
    comm.rank.poll_replays().and(comm.status())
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
