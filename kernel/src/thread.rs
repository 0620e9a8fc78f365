//! An in-order hardware queue with some notifies, and the tasks that it takes.

use aicpu_shared::sqe::{Encoder, Opcode, Sqe};

use crate::raw::twin::Twin;
use crate::{
    Channel, DataType, Fault, Launch, LinkType, Local, NotifyIndex, ReduceOp, Remote, Result,
    Slice, ThreadId, Timeout,
};

/// The longest copy in one entry: below the field's 2^32, and whole elements of every type.
pub(crate) const MAX_TASK_BYTES: u64 = 1 << 31;

#[inline(always)]
fn pick<T: Copy>(NotifyIndex(index): NotifyIndex, notifies: &[T]) -> Result<T> {
    let missing = Fault::NoSuchNotify { index: index.into(), count: notifies.len() as u64 };
    notifies.get(index as usize).copied().ok_or(missing)
}

/// A notify's number on its device, known to fit an SQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct NotifyId(pub(crate) u32);

/// A data type and operator that the copy engine has: sum, max and min of `i8`, `i16`, `i32`,
/// `f16`, `bf16` and `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    opcode: u8,
    element_bytes: u8,
}

impl Reduction {
    /// Refuses what the engine lacks; [`Local::compute`] has that.
    #[inline]
    pub fn new(data_type: DataType, op: ReduceOp) -> Result<Self> {
        let unsupported = Fault::UnsupportedReduce { data_type: data_type as u64, op: op as u64 };
        Ok(Self {
            opcode: Opcode::for_reduce(data_type, op).ok_or(unsupported)?.byte(),
            element_bytes: data_type.size() as u8,
        })
    }

    /// The engine's code, if the slices are whole elements.
    #[inline(always)]
    pub(crate) fn opcode<const D: bool, const S: bool>(
        self,
        to: Slice<D>,
        from: Slice<S>,
    ) -> Result<u8> {
        crate::slice::check_elements(to, from, self.element_bytes.into()).map(|()| self.opcode)
    }
}

/// A hardware queue. Its methods only queue tasks, which then run one after the other.
#[derive(Clone, Copy)]
pub struct Thread<'l, 'a> {
    pub(crate) launch: &'l Launch<'a>,
    twin: &'a Twin,
}

impl<'l, 'a> Thread<'l, 'a> {
    #[inline(always)]
    pub(crate) fn new(launch: &'l Launch<'a>, twin: &'a Twin) -> Self {
        Self { launch, twin }
    }

    /// Its name.
    pub fn id(self) -> ThreadId {
        self.twin.id
    }

    /// How many notifies it has.
    pub fn notifies(self) -> u32 {
        self.twin.notifies().len() as u32
    }

    /// The id of one of its notifies.
    #[inline(always)]
    pub fn notify(self, index: NotifyIndex) -> Result<NotifyId> {
        pick(index, self.twin.notifies())
    }

    pub(crate) fn queue(self) -> Result<&'a Twin> {
        if self.twin.has_queue() {
            Ok(self.twin)
        } else {
            Err(Fault::HostThread { handle: self.twin.id.0 })
        }
    }

    /// Queues an entry whose words from `WORDS` on are zero.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn push<const WORDS: usize>(self, build: impl FnOnce(&Encoder) -> Sqe) -> Result {
        let Self { launch, twin } = self;
        if twin.ring.push::<WORDS>(|| launch.make_room(twin), || build(&twin.encoder)) {
            twin.lines.note(&twin.ring);
            if !twin.needs_attention.get() || launch.attend(twin) {
                return Ok(());
            }
        }
        Err(launch.parked_fault.get())
    }

    /// Hands this thread's queued tasks to the hardware. They are in its ring already, so a
    /// launch never blocks, and there is no separate try-launch.
    pub fn launch(self) -> Result {
        self.twin.ring.publish()
    }

    /// Sets a notify of `target`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn record(self, target: Thread, index: NotifyIndex) -> Result {
        self.record_id(target.notify(index)?)
    }

    /// Stalls until this thread's notify is set, and clears it.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait(self, index: NotifyIndex) -> Result {
        self.wait_as_usual(self.notify(index)?)
    }

    /// Sets any notify of this device.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn record_id(self, id: NotifyId) -> Result {
        self.push::<2>(|encoder| encoder.record(id.0))
    }

    /// Stalls on any notify of this device, with a timeout of its own.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait_id(self, id: NotifyId, timeout: Timeout) -> Result {
        self.push::<4>(|encoder| encoder.wait(id.0, encoder.timeout(timeout.to_wire())))
    }

    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(crate) fn wait_as_usual(self, id: NotifyId) -> Result {
        self.push::<4>(|encoder| encoder.wait(id.0, self.launch.notify_timeout.get()))
    }

    /// Sets a notify at the peer's end of `channel`.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn record_peer(self, channel: Channel, index: NotifyIndex) -> Result {
        let address = pick(index, &channel.0.remote)?;
        if channel.0.one != 0 {
            return self.split_sdma(address, channel.0.one, 4, [0, channel.link() as u8]);
        }
        self.push::<6>(|encoder| encoder.write_value(address, 1))
    }

    /// Stalls until the peer has set a notify at this end of `channel`, and clears it.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn wait_peer(self, channel: Channel, index: NotifyIndex) -> Result {
        self.wait_as_usual(pick(index, &channel.0.local)?)
    }

    /// Copies within this device. Nothing is queued for no bytes, or for a slice onto itself.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn copy(self, destination: Local, source: Local) -> Result {
        if destination.address() == source.address() && same_length(destination, source) {
            return Ok(());
        }
        self.sdma(destination, source, 0, LinkType::OnChip)
    }

    /// Copies to the peer.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write(self, channel: Channel, destination: Remote, source: Local) -> Result {
        self.sdma(destination, source, 0, channel.link())
    }

    /// Copies from the peer.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn read(self, channel: Channel, destination: Local, source: Remote) -> Result {
        self.sdma(destination, source, 0, channel.link())
    }

    /// `destination[i] = op(destination[i], source[i])` within this device.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn reduce(self, destination: Local, source: Local, reduction: Reduction) -> Result {
        self.sdma(destination, source, reduction.opcode(destination, source)?, LinkType::OnChip)
    }

    /// [`reduce`](Self::reduce) into the peer's memory.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_reduce(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        reduction: Reduction,
    ) -> Result {
        self.sdma(destination, source, reduction.opcode(destination, source)?, channel.link())
    }

    /// [`reduce`](Self::reduce) from the peer's memory.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn read_reduce(
        self,
        channel: Channel,
        destination: Local,
        source: Remote,
        reduction: Reduction,
    ) -> Result {
        self.sdma(destination, source, reduction.opcode(destination, source)?, channel.link())
    }

    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn sdma<const D: bool, const S: bool>(
        self,
        to: Slice<D>,
        from: Slice<S>,
        opcode: u8,
        link: LinkType,
    ) -> Result {
        let len = from.len();
        if to.len() != len {
            return Err(Fault::LengthMismatch { destination: to.len(), source: len });
        }
        if !(1..MAX_TASK_BYTES).contains(&len) {
            return self.split_sdma(to.address(), from.address(), len, [opcode, link as u8]);
        }
        self.push::<8>(|encoder| {
            encoder.sdma(to.address(), from.address(), len as u32, opcode, link as u8)
        })
    }

    #[cold]
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn split_sdma(self, to: u64, from: u64, len: u64, [opcode, link]: [u8; 2]) -> Result {
        let mut done = 0;
        while done < len {
            let part = (len - done).min(MAX_TASK_BYTES);
            self.push::<8>(|encoder| {
                encoder.sdma(to + done, from + done, part as u32, opcode, link)
            })?;
            done += part;
        }
        Ok(())
    }
}

/// Out of line, so that a copy between two places pays for one comparison.
#[cold]
#[inline(never)]
fn same_length(a: Local, b: Local) -> bool {
    a.len() == b.len()
}
