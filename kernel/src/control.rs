//! The entry points that set a communicator up and watch it. Only those that change or remove a
//! thread take the operators' lock.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::{Abort, ChannelDescriptor, CloseThreads, Connect, OpenThread, Poll};
use aicpu_shared::launch::Range;
use aicpu_shared::sqe::kind;

use crate::raw::block::Block;
use crate::raw::context::Context;
use crate::raw::platform::{self, Deadline};
use crate::raw::twin::{ChannelEnd, Twin};
use crate::{Fault, Local, Result, ThreadId, Timeout};

/// What a control entry point works on.
pub struct Control<'a> {
    pub(crate) context: &'a Context,
    pub(crate) block: Block<'a>,
}

impl Control<'_> {
    fn lock_timeout(&self) -> Timeout {
        Timeout::from_wire(self.block.header.queue_timeout)
    }
}

/// See [`OpenThread`].
pub fn open_thread(control: &Control, args: &OpenThread) -> Result {
    control.context.open_thread(args, control.lock_timeout())?;
    let twin = control.context.twin(args.id)?;
    let ring = &twin.ring.geometry;
    defmt::debug!(
        "thread {=usize} has queue {=u32} of depth {=u64} and {=usize} notifies",
        args.id.slot(),
        ring.queue.sq_id,
        ring.depth,
        twin.notifies().len()
    );
    Ok(())
}

/// See [`CloseThreads`].
pub fn close_threads(control: &Control, _: &CloseThreads) -> Result {
    let lock = control.context.lock(control.lock_timeout())?;
    (0..control.block.header.words as usize).try_for_each(|index| {
        control.context.close_thread(ThreadId(control.block.word(index)?), &lock);
        Ok(())
    })
}

/// See [`Connect`].
pub fn connect(control: &Control, args: &Connect) -> Result {
    const SIZE: u64 = size_of::<ChannelDescriptor>() as u64;
    let descriptors =
        Local::new(Range { address: args.descriptors, len: args.count.saturating_mul(SIZE) });
    (0..args.count).try_for_each(|index| {
        let descriptor: ChannelDescriptor = descriptors.load(index * SIZE)?;
        let end = ChannelEnd::connect(&descriptor, control.context)?;
        control.context.add_channel(descriptor.lane.into(), end)
    })?;
    defmt::debug!("connected {=u64} channels", args.count);
    Ok(())
}

/// See [`Poll`].
pub fn poll(control: &Control, _: &Poll) -> Result {
    for twin in control.context.queues() {
        if let Err(fault) = check_queue(control.context, twin) {
            control.context.fail(fault, Some(twin));
        }
    }
    control.context.watch_lease();
    Ok(())
}

/// See [`Abort`].
pub fn abort(control: &Control, args: &Abort) -> Result {
    if args.suspend == 0 {
        control.context.fail(Fault::Aborted {}, None);
    } else {
        control.context.suspend();
    }
    // The host may free the communicator's memory next.
    let deadline = Deadline::after(control.lock_timeout());
    while !control.context.revoke_lease() && control.context.is_locked() {
        if deadline.passed() {
            return Err(Fault::Busy { seconds: control.lock_timeout().to_wire().into() });
        }
        deadline.relax();
    }
    Ok(())
}

pub(crate) fn check_completions(twin: &Twin) -> Result {
    let Some(entry) = twin.ring.geometry.queue.take_failure()? else { return Ok(()) };
    defmt::error!(
        "task {=u32:#x} of thread {=usize} failed: error type {=u8:#x}",
        entry.id,
        twin.id.slot(),
        entry.error_type
    );
    Err(Fault::TaskFailed {
        error_type: entry.error_type.into(),
        error_code: entry.error_code.into(),
        sqe_type: entry.sqe_type.into(),
    })
}

fn check_queue(context: &Context, twin: &Twin) -> Result {
    let (head, tail) = twin.ring.geometry.ends()?;
    if head == tail {
        twin.turn_wait.set(None);
        return Ok(());
    }
    check_completions(twin)?;

    // MC2 and count waits have no timeout field. Theirs counts from the first poll that sees them.
    let entry = twin.ring.geometry.entry(head);
    let since = match twin.turn_wait.get() {
        Some((id, since)) if id == entry.id() => since,
        _ => platform::now(),
    };
    let waiting = entry.kind() == kind::CONDITION || entry.is_count_wait();
    twin.turn_wait.set(waiting.then_some((entry.id(), since)));
    let seconds = context.turn_timeout.load(Relaxed);
    if waiting && Deadline::since(since, Timeout::from_wire(seconds)).passed() {
        return Err(Fault::TurnTimeout { seconds: seconds.into() });
    }
    Ok(())
}
