//! The primitives that queue tasks.

use aicpu_shared::control::CHANNEL_NOTIFIES;
use aicpu_shared::hcomm::{Handle, reduction};
use aicpu_shared::launch::Range;
use aicpu_shared::sqe::Sqe;

use super::call::{self, hand_back, on_thread, quickly};
use super::session::Session;
use super::{Code, attached};
use crate::raw::lease::Call;
use crate::raw::twin::Twin;
use crate::thread::MAX_TASK_BYTES;
use crate::{
    Channel, Fault, LinkType, Local, NotifyId, NotifyIndex, Primitive, Reduction, Remote, Result,
    Thread, Timeout,
};

/// A C kernel vouches for its own device's addresses. Only tasks touch them.
#[inline(always)]
fn local(address: u64, len: u64) -> Result<Local<'static>> {
    if address == 0 { Err(Fault::NullArgument {}) } else { Ok(Local::new(Range { address, len })) }
}

#[inline(always)]
fn inside(buffer: Remote<'static>, address: u64, len: u64) -> Result<Remote<'static>> {
    buffer.slice(local(address, len)?.address().wrapping_sub(buffer.address()), len)
}

/// A range of the peer's staging buffer, or of memory that it has registered.
#[inline(never)]
fn remote(
    thread: Handle,
    channel: Channel<'static>,
    address: u64,
    len: u64,
) -> Result<Remote<'static>> {
    inside(channel.inbox(), address, len).or_else(|fault| {
        attached::windows(thread.place(), channel.peer())
            .find_map(|window| inside(Remote::new(window), address, len).ok())
            .ok_or(fault)
    })
}

#[inline(always)]
fn channel(call: Call, thread: Handle, handle: Handle) -> Result<Channel<'static>> {
    let (place, peer) = (thread.place(), handle.peer());
    match call.launch().channel(peer.into()) {
        Ok(channel)
            if handle == Handle::of_channel(place, attached::serial(place), peer, false) =>
        {
            Ok(channel)
        }
        _ if handle.0 == 0 => Err(Fault::NullArgument {}),
        _ => Err(Fault::StaleChannel { handle: handle.0 }),
    }
}

#[inline(always)]
fn on_channel(
    thread: Handle,
    handle: Handle,
    queue: impl FnOnce(Thread<'static, 'static>, Channel<'static>) -> Result,
) -> Code {
    on_thread(thread, |call, queue_on| queue(queue_on, channel(call, thread, handle)?))
}

#[inline(always)]
fn channel_notify(index: u32) -> Result<NotifyIndex> {
    match index as usize {
        ..CHANNEL_NOTIFIES => Ok(NotifyIndex(index)),
        _ => {
            Err(Fault::NoSuchChannelNotify { index: index.into(), count: CHANNEL_NOTIFIES as u64 })
        }
    }
}

/// The entry of a copy that takes exactly one.
#[inline(always)]
fn plain_copy(twin: &Twin, to: u64, from: u64, len: u64, link: LinkType) -> Option<Sqe> {
    (to != 0 && from != 0 && to != from && (1..MAX_TASK_BYTES).contains(&len))
        .then(|| twin.encoder.sdma(to, from, len as u32, 0, link as u8))
}

#[inline(always)]
fn plain_wait(twin: &Twin, notifies: &[NotifyId], index: u32, seconds: u32) -> Option<Sqe> {
    Some(twin.encoder.wait(notifies.get(index as usize)?.0, twin.encoder.timeout(seconds)))
}

/// The bytes of `count` elements, and how the copy engine combines them.
fn reducing(count: u64, data_type: u32, op: u32) -> Result<(u64, Reduction)> {
    let (data_type, op, bytes) = reduction(count, data_type, op)?;
    Ok((bytes, Reduction::new(data_type, op)?))
}

fn default_timeout(thread: Handle) -> u32 {
    Session::own().notify_timeout.unwrap_or(attached::notify_timeout(thread.place())).to_wire()
}

/// `HcommBatchTransferDesc`.
#[repr(C)]
pub struct Transfer {
    kind: u32,
    reserved: u32,
    /// Bytes, elements if it reduces, or the notify of a plain record.
    amount: u64,
    destination: u64,
    source: u64,
    /// The operator and the data type if it reduces, and then the notify if it has one.
    rest: [u32; 8],
}

impl Transfer {
    const WRITE: u32 = 0;
    const WRITE_REDUCE: u32 = 1;
    const WRITE_NOTIFY: u32 = 2;
    const WRITE_REDUCE_NOTIFY: u32 = 3;
    const READ: u32 = 4;
    const READ_REDUCE: u32 = 5;
    const RECORD: u32 = 6;

    fn new(kind: u32, destination: u64, source: u64, amount: u64, [a, b, c]: [u32; 3]) -> Self {
        Self { kind, reserved: 0, amount, destination, source, rest: [a, b, c, 0, 0, 0, 0, 0] }
    }

    fn checked(&self, thread: Handle, channel: Channel<'static>) -> Result<Primitive<'static>> {
        let ((len, reduce), notify) = match self.kind {
            Self::WRITE | Self::WRITE_NOTIFY | Self::READ => ((self.amount, None), self.rest[0]),
            Self::WRITE_REDUCE | Self::WRITE_REDUCE_NOTIFY | Self::READ_REDUCE => {
                let (len, reduction) = reducing(self.amount, self.rest[1], self.rest[0])?;
                ((len, Some(reduction)), self.rest[2])
            }
            Self::RECORD => return channel_notify(self.amount as u32).map(Primitive::Record),
            kind => return Err(Fault::UnknownEnum { value: kind.into() }),
        };
        let step = if matches!(self.kind, Self::READ | Self::READ_REDUCE) {
            let (destination, source) =
                (local(self.destination, len)?, remote(thread, channel, self.source, len)?);
            Primitive::Read { destination, source, reduce }
        } else {
            let (destination, source) =
                (remote(thread, channel, self.destination, len)?, local(self.source, len)?);
            let signals = matches!(self.kind, Self::WRITE_NOTIFY | Self::WRITE_REDUCE_NOTIFY);
            let notify = signals.then(|| channel_notify(notify)).transpose()?;
            Primitive::Write { destination, source, reduce, notify }
        };
        step.check().map(|()| step)
    }
}

/// Queues all of `steps`, or none if one is invalid.
#[inline(never)]
fn transfer(thread: Handle, channel: Handle, steps: &[Transfer]) -> Code {
    on_channel(thread, channel, |queue, channel| {
        steps.iter().skip(1).try_for_each(|step| step.checked(thread, channel).map(drop))?;
        steps.iter().try_for_each(|step| queue.transfer(channel, &[step.checked(thread, channel)?]))
    })
}

exports! {
    fn HcommLocalCopyOnThread(thread: Handle, to: u64, from: u64, len: u64) {
        quickly::<8>(
            thread,
            |_, twin| plain_copy(twin, to, from, len, LinkType::OnChip),
            move || on_thread(thread, |_, thread| thread.copy(local(to, len)?, local(from, len)?)),
        )
    }

    fn HcommLocalReduceOnThread(thread: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        on_thread(thread, |_, thread| {
            let (len, reduction) = reducing(count, data_type, op)?;
            thread.reduce(local(to, len)?, local(from, len)?, reduction)
        })
    }

    fn HcommThreadNotifyRecordOnThread(thread: Handle, target: Handle, index: u32) {
        let within_device = |call: Call, twin: &Twin| {
            let target = call.context().twin(target.thread()).ok().filter(|twin| twin.has_queue())?;
            Some(twin.encoder.record(target.notifies().get(index as usize)?.0))
        };
        quickly::<2>(thread, within_device, move || on_thread(thread, |call, thread| {
            let target = call::thread(call, target)?;
            thread.record(target, NotifyIndex(index))?;
            target.queue().map_or_else(|_| hand_back(call), |_| Ok(()))
        }))
    }

    fn HcommThreadNotifyWaitOnThread(thread: Handle, index: u32, seconds: u32) {
        let plain = |_, twin: &Twin| plain_wait(twin, twin.notifies(), index, seconds);
        quickly::<4>(thread, plain, move || on_thread(thread, |_, thread| {
            thread.wait_id(thread.notify(NotifyIndex(index))?, Timeout::from_wire(seconds))
        }))
    }

    fn HcommThreadNotifyWaitOnThreadWithDefaultTimeout(thread: Handle, index: u32) {
        // SAFETY: it takes no pointer.
        unsafe { HcommThreadNotifyWaitOnThread(thread, index, default_timeout(thread)) }
    }

    fn HcommChannelNotifyRecordOnThread(thread: Handle, handle: Handle, index: u32) {
        let plain = |call, twin: &Twin| {
            let end = channel(call, thread, handle).ok().filter(|channel| channel.0.one == 0)?.0;
            Some(twin.encoder.write_value(*end.remote.get(index as usize)?, 1))
        };
        quickly::<6>(thread, plain, move || on_channel(thread, handle, |thread, channel| {
            thread.record_peer(channel, channel_notify(index)?)
        }))
    }

    fn HcommChannelNotifyWaitOnThread(thread: Handle, handle: Handle, index: u32, seconds: u32) {
        let plain = |call, twin: &Twin| {
            plain_wait(twin, &channel(call, thread, handle).ok()?.0.local, index, seconds)
        };
        quickly::<4>(thread, plain, move || on_channel(thread, handle, |thread, channel| {
            thread.launch.set_notify_timeout(Timeout::from_wire(seconds));
            thread.wait_peer(channel, channel_notify(index)?)
        }))
    }

    fn HcommChannelNotifyWaitOnThreadWithDefaultTimeout(thread: Handle, channel: Handle, index: u32) {
        // SAFETY: it takes no pointer.
        unsafe { HcommChannelNotifyWaitOnThread(thread, channel, index, default_timeout(thread)) }
    }

    fn HcommWriteOnThread(thread: Handle, handle: Handle, to: u64, from: u64, len: u64) {
        let plain = |call, twin: &Twin| {
            let channel = channel(call, thread, handle).ok()?;
            plain_copy(twin, inside(channel.inbox(), to, len).ok()?.address(), from, len, channel.link())
        };
        quickly::<8>(thread, plain, move || on_channel(thread, handle, |queue, channel| {
            queue.write(channel, remote(thread, channel, to, len)?, local(from, len)?)
        }))
    }

    fn HcommReadOnThread(thread: Handle, handle: Handle, to: u64, from: u64, len: u64) {
        let plain = |call, twin: &Twin| {
            let channel = channel(call, thread, handle).ok()?;
            plain_copy(twin, to, inside(channel.inbox(), from, len).ok()?.address(), len, channel.link())
        };
        quickly::<8>(thread, plain, move || on_channel(thread, handle, |queue, channel| {
            queue.read(channel, local(to, len)?, remote(thread, channel, from, len)?)
        }))
    }

    fn HcommWriteWithNotifyOnThread(thread: Handle, channel: Handle, to: u64, from: u64, len: u64, index: u32) {
        transfer(thread, channel, &[Transfer::new(Transfer::WRITE_NOTIFY, to, from, len, [index, 0, 0])])
    }

    fn HcommWriteReduceOnThread(
        thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32,
    ) {
        transfer(thread, channel, &[Transfer::new(Transfer::WRITE_REDUCE, to, from, count, [op, data_type, 0])])
    }

    fn HcommReadReduceOnThread(
        thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32,
    ) {
        transfer(thread, channel, &[Transfer::new(Transfer::READ_REDUCE, to, from, count, [op, data_type, 0])])
    }

    fn HcommWriteReduceWithNotifyOnThread(
        thread: Handle, channel: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32, index: u32,
    ) {
        let step = Transfer::new(Transfer::WRITE_REDUCE_NOTIFY, to, from, count, [op, data_type, index]);
        transfer(thread, channel, &[step])
    }

    fn HcommBatchTransferOnThread(thread: Handle, channel: Handle, steps: *const Transfer, count: u32) {
        match (steps.is_null(), count) {
            (true, _) => Code::Pointer,
            (_, 0) => Code::Parameter,
            // SAFETY: the header asks for so many descriptors.
            _ => transfer(thread, channel, unsafe { core::slice::from_raw_parts(steps, count as usize) }),
        }
    }

    fn HcommChannelFenceOnThread(thread: Handle, channel: Handle) {
        on_channel(thread, channel, Thread::fence)
    }

    fn HcommThreadJoin(thread: Handle, seconds: u32) {
        on_thread(thread, |_, thread| thread.join(Timeout::from_wire(seconds.max(1))))
    }
}
