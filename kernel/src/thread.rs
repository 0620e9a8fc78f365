//! The tasks that a kernel can queue on an AICPU thread.

use aicpu_shared::hosted::NativeOnly;
use aicpu_shared::sqe::Encoder;

use crate::queue::dma::Dma;
use crate::queue::writer::Queue;
use crate::raw::notify::notify_at;
use crate::raw::primitives::ThreadHandle;
use crate::{
    Channel, CountOp, Local, NotifyId, NotifyIndex, Primitive, Reduction, Remote, Result, ThreadId,
    Timeout,
};

/// A 32-bit counter that the queues of one A5 device can record and wait on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CountNotify(pub(crate) u32);

/// An in-order hardware queue with its own notifies, much like a CUDA stream. Its methods only
/// queue tasks, which the device runs later, one after the other.
#[derive(Clone, Copy)]
pub struct Thread<'l, 'a>(pub(crate) Queue<'l, 'a>);

impl Thread<'_, '_> {
    /// The id by which the host knows this thread.
    pub fn id(self) -> ThreadId {
        self.0.thread.id
    }

    /// The number of notifies that this thread has.
    pub fn notifies(self) -> u32 {
        self.0.thread.notifies().len() as u32
    }

    /// The id of one of this thread's notifies.
    #[inline(always)]
    pub fn notify(self, index: NotifyIndex) -> Result<NotifyId> {
        notify_at(self.0.thread.notifies(), index)
    }

    /// Rings the doorbell for this thread's queued tasks. They are in its ring already, so this
    /// never blocks, and there is no separate try-launch.
    pub fn launch(self) -> Result {
        self.0.thread.publish()
    }

    /// Launches the tasks of every thread, and blocks the kernel until this thread's queue is empty.
    pub fn join(self, timeout: Timeout) -> Result {
        let Queue { batch, thread } = self.0;
        match thread.hosted() {
            Some(_) => batch.join_hosted(thread, timeout),
            None => batch.wait_until_empty(thread.require_queue()?, timeout),
        }
    }

    /// Sets a notify of `target`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn record(self, target: Thread, index: NotifyIndex) -> Result {
        let id = target.notify(index)?;
        self.0.task::<2>(
            move |encoder| encoder.record(id.0),
            // Every thread of a hosted communicator has a handle.
            |thread| {
                thread.record(
                    target.0.thread.hosted().map_or(0, ThreadHandle::get),
                    id.slot_and_index().1,
                )
            },
        )
    }

    /// Stalls the queue until this thread's notify is set, and clears the notify.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait(self, index: NotifyIndex) -> Result {
        self.0.wait(self.notify(index)?)
    }

    /// Sets any notify of this device.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn record_id(self, id: NotifyId) -> Result {
        self.0.task::<2>(
            move |encoder| encoder.record(id.0),
            |thread| {
                self.0.batch.owner_of(id).and_then(|(owner, index)| thread.record(owner, index))
            },
        )
    }

    /// Stalls the queue until any notify of this device is set, for at most `timeout`. On the
    /// hosted transport it must be one of this thread's.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait_id(self, id: NotifyId, timeout: Timeout) -> Result {
        self.0.task::<4>(
            move |encoder| encoder.wait(id.0, encoder.timeout(timeout.to_wire())),
            |thread| match id.slot_and_index() {
                (slot, index) if slot == self.id().slot() => thread.wait(index, timeout.to_wire()),
                _ => Err(NativeOnly::ForeignWait.into()),
            },
        )
    }

    /// Records or waits on a count notify. The hardware has no timeout for these waits, so the
    /// host's polls enforce the notify timeout.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn count(self, notify: CountNotify, op: CountOp, value: u32) -> Result {
        self.0.push::<4>(move |_| Encoder::count(op, notify.0, value))
    }

    /// Copies within this device. It queues nothing for an empty slice or a slice onto itself.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn copy(self, destination: Local, source: Local) -> Result {
        if destination.address() == source.address() && same_length(destination, source) {
            return Ok(());
        }
        self.0.copy(Dma::new(destination, source, None)?)
    }

    /// Computes `destination[i] = op(destination[i], source[i])` within this device.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn reduce(self, destination: Local, source: Local, reduction: Reduction) -> Result {
        self.0.copy(Dma::new(destination, source, Some(reduction))?)
    }

    /// Sets a notify at the peer's end of `channel`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn record_peer(self, channel: Channel, index: NotifyIndex) -> Result {
        channel.record(self.0, index)
    }

    /// Stalls the queue until the peer has set a notify at this end of `channel`, and clears it.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait_peer(self, channel: Channel, index: NotifyIndex) -> Result {
        channel.wait(self.0, index)
    }

    /// Copies to the peer's memory.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write(self, channel: Channel, destination: Remote, source: Local) -> Result {
        let step = Primitive::Write { destination, source, reduce: None, notify: None };
        channel.copy(self.0, Dma::new(destination, source, None)?, step)
    }

    /// Copies from the peer's memory.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn read(self, channel: Channel, destination: Local, source: Remote) -> Result {
        let step = Primitive::Read { destination, source, reduce: None };
        channel.copy(self.0, Dma::new(destination, source, None)?, step)
    }

    /// Like [`reduce`](Self::reduce), but into the peer's memory.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_reduce(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        reduction: Reduction,
    ) -> Result {
        let step = Primitive::Write { destination, source, reduce: Some(reduction), notify: None };
        channel.copy(self.0, Dma::new(destination, source, Some(reduction))?, step)
    }

    /// Like [`reduce`](Self::reduce), but from the peer's memory.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn read_reduce(
        self,
        channel: Channel,
        destination: Local,
        source: Remote,
        reduction: Reduction,
    ) -> Result {
        let step = Primitive::Read { destination, source, reduce: Some(reduction) };
        channel.copy(self.0, Dma::new(destination, source, Some(reduction))?, step)
    }

    /// Queues `steps` in order. If one of them is invalid, it queues none. Over UB they share one
    /// doorbell.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn transfer(self, channel: Channel, steps: &[Primitive]) -> Result {
        steps.iter().try_for_each(|step| channel.check(step))?;
        channel.transport().submit(self.0, channel.end(), steps)
    }

    /// Copies to the peer's memory, and then sets the peer's notify.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_with_notify(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        index: NotifyIndex,
    ) -> Result {
        let (reduce, notify) = (None, Some(index));
        self.transfer(channel, &[Primitive::Write { destination, source, reduce, notify }])
    }

    /// Reduces into the peer's memory, and then sets the peer's notify.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_reduce_with_notify(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        reduce: Reduction,
        index: NotifyIndex,
    ) -> Result {
        let (reduce, notify) = (Some(reduce), Some(index));
        self.transfer(channel, &[Primitive::Write { destination, source, reduce, notify }])
    }

    /// Makes this thread's earlier transfers on `channel` complete before its later ones start.
    /// Only [lists](Self::write_list) over UB can pass each other without it. It queues no task.
    pub fn fence(self, channel: Channel) -> Result {
        channel.transport().fence(self.0, channel.end())
    }

    /// Stalls the queue until its earlier writes on `channel` are in the peer's memory. Over UB this
    /// is a read that follows them. A mapped link has no NIC to wait for, so there this fails.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn drain(self, channel: Channel) -> Result {
        channel.transport().drain(self.0, channel.end())
    }
}

/// Kept out of line, so that a copy between two different addresses pays for one comparison.
#[cold]
#[inline(never)]
fn same_length(a: Local, b: Local) -> bool {
    a.len() == b.len()
}
