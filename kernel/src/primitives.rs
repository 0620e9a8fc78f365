//! Transfers as values, ordering on a channel, and A5's count notifies.

use aicpu_shared::control::CHANNEL_NOTIFIES;
use aicpu_shared::sqe::Encoder;

use crate::raw::twin::fitting;
use crate::{
    Channel, CountOp, Fault, Generation, Launch, Local, NotifyIndex, Reduction, Remote, Result,
    Slice, Thread,
};

/// One step of [`Thread::transfer`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum Primitive<'a> {
    /// Copies or `reduce`s local `source` into the peer's `destination`, then sets its `notify`.
    Write {
        destination: Remote<'a>,
        source: Local<'a>,
        reduce: Option<Reduction>,
        notify: Option<NotifyIndex>,
    },
    /// Copies or `reduce`s the peer's `source` into local `destination`.
    Read { destination: Local<'a>, source: Remote<'a>, reduce: Option<Reduction> },
    /// Sets a notify of the peer.
    Record(NotifyIndex),
}

impl Primitive<'_> {
    pub(crate) fn check(&self) -> Result {
        fn data<const D: bool, const S: bool>(
            to: Slice<D>,
            from: Slice<S>,
            reduce: Option<Reduction>,
        ) -> Result {
            if to.len() != from.len() {
                return Err(Fault::LengthMismatch { destination: to.len(), source: from.len() });
            }
            reduce.map_or(Ok(()), |reduction| reduction.opcode(to, from).map(drop))
        }
        let signal = |NotifyIndex(index)| match index as usize {
            ..CHANNEL_NOTIFIES => Ok(()),
            _ => Err(Fault::NoSuchNotify { index: index.into(), count: CHANNEL_NOTIFIES as u64 }),
        };
        match *self {
            Self::Write { destination, source, reduce, notify } => {
                data(destination, source, reduce).and(notify.map_or(Ok(()), signal))
            }
            Self::Read { destination, source, reduce } => data(destination, source, reduce),
            Self::Record(index) => signal(index),
        }
    }
}

/// A 32-bit counter that queues of one A5 device record and wait on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CountNotify(u32);

impl Launch<'_> {
    /// The count notify with the id that the host passed.
    pub fn count_notify(&self, id: u32) -> Result<CountNotify> {
        if self.generation() != Generation::A5 {
            return Err(Fault::NeedsA5 {});
        }
        fitting(id.into(), Generation::A5.notify_id_bits()).map(|_| CountNotify(id))
    }
}

impl Thread<'_, '_> {
    /// Queues `steps` in order, or none of them if one is invalid.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn transfer(self, channel: Channel, steps: &[Primitive]) -> Result {
        steps.iter().try_for_each(Primitive::check)?;
        for step in steps {
            match *step {
                Primitive::Write { destination, source, reduce: None, .. } => {
                    self.write(channel, destination, source)?
                }
                Primitive::Write { destination, source, reduce: Some(reduction), .. } => {
                    self.write_reduce(channel, destination, source, reduction)?
                }
                Primitive::Read { destination, source, reduce: None } => {
                    self.read(channel, destination, source)?
                }
                Primitive::Read { destination, source, reduce: Some(reduction) } => {
                    self.read_reduce(channel, destination, source, reduction)?
                }
                Primitive::Record(_) => {}
            }
            if let Primitive::Record(index) | Primitive::Write { notify: Some(index), .. } = *step {
                self.record_peer(channel, index)?;
            }
        }
        Ok(())
    }

    /// Copies to the peer, then sets its notify.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_with_notify(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        index: NotifyIndex,
    ) -> Result {
        self.transfer(
            channel,
            &[Primitive::Write { destination, source, reduce: None, notify: Some(index) }],
        )
    }

    /// Reduces into the peer's memory, then sets its notify.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_reduce_with_notify(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        reduce: Reduction,
        index: NotifyIndex,
    ) -> Result {
        self.transfer(
            channel,
            &[Primitive::Write { destination, source, reduce: Some(reduce), notify: Some(index) }],
        )
    }

    /// Makes this thread's earlier transfers on `channel` complete before its later ones. On a
    /// mapped link each task finishes before the next starts, so it takes no entry.
    pub fn fence(self, _channel: Channel) -> Result {
        self.queue().map(drop)
    }

    /// Waits out the transfers that a NIC is working on. No mapped link has one, so this is refused.
    pub fn drain(self, _channel: Channel) -> Result {
        Err(Fault::DrainNeedsNic {})
    }

    /// Records or waits on a count notify. The host's polls enforce its timeout on the waits.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn count(self, notify: CountNotify, op: CountOp, value: u32) -> Result {
        self.push::<4>(|_| Encoder::count(op, notify.0, value))
    }
}
