//! The primitives that queue tasks.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::hcomm::{HandOver, Handle, NOT_OVER_UB, reduction};
use aicpu_shared::launch::Range;
use aicpu_shared::sqe::Encoder;

use super::attached;
use super::call::{self, end_operation, on_thread, push_fast};
use super::code::Code;
use super::settings::Settings;
use crate::entry::revocable_lock::Call;
use crate::queue::dma::{Dma, MAX_INLINE_BYTES};
use crate::queue::writer::Build;
use crate::transport::interface::{Items, Order};
use crate::transport::primitive::Step;
use crate::{
    Channel, Fault, LinkType, Local, NotifyId, NotifyIndex, Primitive, Reduction, Remote, Result,
    Thread, Timeout,
};

/// Takes a C kernel's word for an address on its own device. Only queued tasks touch that memory.
#[inline(always)]
fn local(address: u64, len: u64) -> Result<Local<'static>> {
    if address == 0 {
        return Err(Fault::NullArgument {});
    }
    // SAFETY: only the primitives call this, and their headers ask for device memory.
    Ok(unsafe { Local::from_raw(Range { address, len }) })
}

#[inline(always)]
fn inside(buffer: Remote<'static>, address: u64, len: u64) -> Result<Remote<'static>> {
    buffer.slice(local(address, len)?.address().wrapping_sub(buffer.address()), len)
}

/// Checks that a range lies in the peer's staging buffer, or in memory that the peer has
/// registered.
#[inline(never)]
fn remote(
    thread: Handle,
    channel: Channel<'static>,
    address: u64,
    len: u64,
) -> Result<Remote<'static>> {
    inside(channel.inbox(), address, len).or_else(|mut fault| {
        let (ub, details) = (channel.ub(), attached::details(thread.comm_index()));
        for (window, token_id) in
            details.windows(channel.peer(), ub.map_or(NOT_OVER_UB, |ub| ub.port.index()))
        {
            match inside(window, address, len) {
                Ok(range) => {
                    ub.inspect(|ub| ub.expect_token(token_id));
                    return Ok(range);
                }
                // The sizes that help are those of the window in which the range starts.
                Err(own @ Fault::OutOfBounds { offset, size, .. }) if offset < size => fault = own,
                Err(_) => {}
            }
        }
        Err(fault)
    })
}

#[inline(always)]
fn channel(call: Call, thread: Handle, handle: Handle) -> Result<Channel<'static>> {
    let index = thread.comm_index();
    let slot = handle.channel_slot(index, attached::details(index).serial.load(Relaxed));
    match slot.and_then(|slot| call.launch().channel_in_slot(slot)) {
        Some(channel) => Ok(channel),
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
fn channel_notify(channel: Channel, index: u32) -> Result<NotifyIndex> {
    match channel.end().notify(NotifyIndex(index)) {
        Err(Fault::NoSuchNotify { index, count }) => {
            Err(Fault::NoSuchChannelNotify { index, count })
        }
        found => found.map(|_| NotifyIndex(index)),
    }
}

/// The entry of a valid copy that is exactly one SQE, within this device or over `channel`.
#[inline(always)]
fn copy_sqe(to: u64, from: u64, len: u64, over: Option<Channel>) -> Option<impl Build + use<>> {
    let dma = Dma { to, from, len, reduce: None };
    let max_bytes = over.map_or(MAX_INLINE_BYTES, |channel| channel.end().max_sqe_bytes);
    (to != 0 && from != 0 && to != from && dma.is_one_sqe(max_bytes))
        .then(|| dma.builder(over.map_or(LinkType::OnChip, Channel::link)))
}

#[inline(always)]
fn wait_sqe(notifies: &[NotifyId], index: u32, seconds: u32) -> Option<impl Build + use<>> {
    let NotifyId(id) = *notifies.get(index as usize)?;
    Some(move |encoder: &Encoder| encoder.wait(id, encoder.timeout(seconds)))
}

/// The bytes of `count` elements, and how the copy engine combines them.
fn reducing(count: u64, data_type: u32, op: u32) -> Result<(u64, Reduction)> {
    let (data_type, op, bytes) = reduction(count, data_type, op)?;
    Ok((bytes, Reduction::new(data_type, op)?))
}

fn default_timeout(thread: Handle) -> u32 {
    Settings::load()
        .notify_timeout
        .unwrap_or(attached::details(thread.comm_index()).notify_timeout())
        .to_wire()
}

/// `HcommBatchTransferDesc`.
#[repr(C)]
pub struct Transfer {
    kind: u32,
    reserved: u32,
    /// The number of bytes; or of elements for a reduction; or the notify's index for a plain
    /// record.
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
            Self::RECORD => {
                return channel_notify(channel, self.amount as u32).map(Primitive::Record);
            }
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
            let notify = signals.then(|| channel_notify(channel, notify)).transpose()?;
            Primitive::Write { destination, source, reduce, notify }
        };
        Step::of(&step).map(|_| step)
    }
}

/// The steps of one call that have not been queued.
struct Steps<'s> {
    thread: Handle,
    channel: Channel<'static>,
    rest: core::slice::Iter<'s, Transfer>,
}

impl Items for Steps<'_> {
    fn next_item(&mut self) -> Result<Option<Primitive<'_>>> {
        self.rest.next().map(|step| step.checked(self.thread, self.channel)).transpose()
    }
}

/// Queues all of `steps`, or none if one is invalid.
#[inline(never)]
fn transfer(thread: Handle, channel: Handle, steps: &[Transfer]) -> Code {
    on_channel(thread, channel, |queue, channel| {
        steps.iter().skip(1).try_for_each(|step| step.checked(thread, channel).map(drop))?;
        let steps = &mut Steps { thread, channel, rest: steps.iter() };
        channel.transport().submit_items(queue.0, channel.end(), steps, Order::Batch)
    })
}

/// Exports primitives that try `fast`, and otherwise run `slow`. That becomes a function with the same
/// arguments, so that the fast path reaches it by a jump and needs no stack frame.
macro_rules! exports_with_fast_path {
    ($(fn $name:ident($($argument:ident: $type:ty),*) { fast: $fast:expr, slow: $slow:expr, })*) => {
        exports! {$(
            fn $name($($argument: $type),*) {
                #[cold]
                #[inline(never)]
                fn slow($($argument: $type),*) -> Code {
                    $slow
                }
                if $fast { Code::Success } else { slow($($argument),*) }
            }
        )*}
    };
}

exports_with_fast_path! {
    fn HcommLocalCopyOnThread(thread: Handle, to: u64, from: u64, len: u64) {
        fast: push_fast::<8, _>(thread, |_, _| copy_sqe(to, from, len, None)),
        slow: on_thread(thread, |_, thread| thread.copy(local(to, len)?, local(from, len)?)),
    }

    fn HcommThreadNotifyRecordOnThread(thread: Handle, target: Handle, index: u32) {
        fast: push_fast::<2, _>(thread, |call, _| {
            let target = call.lock().known_threads.get(target)?;
            let NotifyId(id) = *target.notifies().get(index as usize)?;
            Some(move |encoder: &Encoder| encoder.record(id))
        }),
        slow: on_thread(thread, |call, thread| {
            let target = call::thread(call, target)?;
            thread.record(target, NotifyIndex(index))?;
            if target.0.thread.has_queue() { Ok(()) } else { end_operation(call) }
        }),
    }

    fn HcommThreadNotifyWaitOnThread(thread: Handle, index: u32, seconds: u32) {
        fast: push_fast::<4, _>(thread, |_, state| wait_sqe(state.notifies(), index, seconds)),
        slow: on_thread(thread, |_, thread| {
            thread.wait_id(thread.notify(NotifyIndex(index))?, Timeout::from_wire(seconds))
        }),
    }

    fn HcommChannelNotifyRecordOnThread(thread: Handle, handle: Handle, index: u32) {
        fast: push_fast::<4, _>(thread, |call, _| {
            let end = channel(call, thread, handle).ok().map(Channel::end).filter(|end| end.record_is_sqe)?;
            let address = *end.remote_notifies.get(index as usize)?;
            Some(move |encoder: &Encoder| encoder.write_value(address, 1))
        }),
        slow: on_channel(thread, handle, |thread, channel| {
            thread.record_peer(channel, channel_notify(channel, index)?)
        }),
    }

    fn HcommChannelNotifyWaitOnThread(thread: Handle, handle: Handle, index: u32, seconds: u32) {
        fast: push_fast::<4, _>(thread, |call, _| {
            wait_sqe(&channel(call, thread, handle).ok()?.end().local_notifies, index, seconds)
        }),
        slow: on_channel(thread, handle, |thread, channel| {
            thread.0.batch.notify_timeout.set(thread.0.thread.encoder.timeout(seconds));
            thread.wait_peer(channel, channel_notify(channel, index)?)
        }),
    }

    fn HcommWriteOnThread(thread: Handle, handle: Handle, to: u64, from: u64, len: u64) {
        fast: push_fast::<8, _>(thread, |call, _| {
            let channel = channel(call, thread, handle).ok()?;
            copy_sqe(inside(channel.inbox(), to, len).ok()?.address(), from, len, Some(channel))
        }),
        slow: on_channel(thread, handle, |queue, channel| {
            queue.write(channel, remote(thread, channel, to, len)?, local(from, len)?)
        }),
    }

    fn HcommReadOnThread(thread: Handle, handle: Handle, to: u64, from: u64, len: u64) {
        fast: push_fast::<8, _>(thread, |call, _| {
            let channel = channel(call, thread, handle).ok()?;
            copy_sqe(to, inside(channel.inbox(), from, len).ok()?.address(), len, Some(channel))
        }),
        slow: on_channel(thread, handle, |queue, channel| {
            queue.read(channel, local(to, len)?, remote(thread, channel, from, len)?)
        }),
    }
}

exports! {
    fn HcommLocalReduceOnThread(thread: Handle, to: u64, from: u64, count: u64, data_type: u32, op: u32) {
        on_thread(thread, |_, thread| {
            let (len, reduction) = reducing(count, data_type, op)?;
            thread.reduce(local(to, len)?, local(from, len)?, reduction)
        })
    }

    fn HcommThreadNotifyWaitOnThreadWithDefaultTimeout(thread: Handle, index: u32) {
        // SAFETY: it takes no pointer.
        unsafe { HcommThreadNotifyWaitOnThread(thread, index, default_timeout(thread)) }
    }

    fn HcommChannelNotifyWaitOnThreadWithDefaultTimeout(thread: Handle, channel: Handle, index: u32) {
        // SAFETY: it takes no pointer.
        unsafe { HcommChannelNotifyWaitOnThread(thread, channel, index, default_timeout(thread)) }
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

    fn aicpu_hand_over(arguments: *const HandOver) {
        // SAFETY: the host passes such an argument, and the primitives take no pointer.
        unsafe {
            match arguments.read_unaligned() {
                HandOver { thread, target: Handle(0), index } => {
                    HcommThreadNotifyWaitOnThreadWithDefaultTimeout(thread, index as u32)
                }
                HandOver { thread, target, index } => HcommThreadNotifyRecordOnThread(thread, target, index as u32),
            }
        }
    }

    fn HcommChannelFenceOnThread(thread: Handle, channel: Handle) {
        on_channel(thread, channel, Thread::fence)
    }

    fn HcommChannelDrainOnThread(thread: Handle, channel: Handle) {
        on_channel(thread, channel, Thread::drain)
    }

    fn HcommThreadJoin(thread: Handle, seconds: u32) {
        on_thread(thread, |_, thread| thread.join(Timeout::from_wire(seconds.max(1))))
    }
}
