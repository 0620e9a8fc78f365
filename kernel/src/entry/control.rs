//! The entry points that set a communicator up and watch it. They run beside operations, and only
//! those that move or remove a thread take the communicator's lock.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::FaultRecord;
use aicpu_shared::control::{
    Abort, ChannelDescriptor, CloseThreads, Connect, Init, JettyDescriptor, OpenThread, Poll,
    layout,
};
use aicpu_shared::launch::{Args, Range};
use aicpu_shared::sqe::kind;
use aicpu_shared::status::Status;
use zerocopy::FromZeros;

use super::communicator::{Communicator, SUCCESS, UNREADABLE};
use super::labels;
use crate::queue::health::Health;
use crate::raw::block::Block;
use crate::raw::platform::{self, Deadline};
use crate::raw::thread_state::ThreadState;
use crate::raw::worker;
use crate::transport::channel::ChannelState;
use crate::transport::interface::AddedNotifies;
use crate::{Channel, Fault, Local, Remote, Result, ThreadId, Timeout};

/// One call of a control entry point. Only [`run_control`] makes one, so its holder knows that
/// the block's addresses are live and that no other control launch is running.
pub struct Control<'a> {
    pub(super) comm: &'a Communicator,
    block: Block<'a>,
}

impl<'a> Control<'a> {
    /// One of the buffers that the host passed to this launch.
    pub(super) fn buffer(&self, index: usize) -> Result<Local<'a>> {
        self.block.local(index)
    }
}

/// Runs a control entry point, and writes its result to the communicator's status.
///
/// # Safety
/// `block` is a launch block with live addresses, and no other control launch is running.
pub unsafe fn run_control<A: Args>(block: *const u8, handler: fn(&Control, &A) -> Result) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { run(block, &|control| handler(control, &control.block.args()?)) }
}

/// Not generic, so that one copy serves every entry point.
#[inline(never)]
unsafe fn run(block: *const u8, handler: &dyn Fn(&Control) -> Result) -> u32 {
    // SAFETY: the promise of `run_control`'s caller.
    let Some((comm, block)) = (unsafe { Communicator::of_block(block) }) else { return UNREADABLE };
    let result = worker::with_log(&comm.log, || handler(&Control { comm, block }));
    write_status(comm.log.memory, Some(&comm.context.health), result)
}

/// Creates a communicator's state.
///
/// # Safety
/// As for [`run_control`], and no operation is running either.
pub unsafe fn init(block: *const u8) -> u32 {
    // SAFETY: the caller's promise.
    let block = unsafe { Block::at(block) }.filter(|block| block.header().context != 0);
    let Some(block) = block else { return UNREADABLE };
    let memory = block.header().context;
    // SAFETY: the host sized the memory for these arguments.
    let created = block.args().and_then(|init| unsafe { Communicator::create(memory, &init) });
    if let Ok(comm) = created {
        let Init { rank, ranks, .. } = comm.context.config;
        labels::communicator(&comm.context);
        comm.log.publish_cursor(0);
        worker::with_log(&comm.log, || {
            crate::defmt::info!("rank {=u32} of {=u32} is ready", rank, ranks)
        });
    }
    let health = created.ok().map(|comm| &comm.context.health);
    // SAFETY: as above.
    write_status(unsafe { Communicator::host_readable(memory) }, health, created.map(drop))
}

#[inline(never)]
fn write_status(memory: Local, health: Option<&Health>, result: Result) -> u32 {
    let status = Status {
        stamp: Status::STAMP,
        refusal: result.err().map_or(FaultRecord::NONE, FaultRecord::from),
        started: health.map_or(0, |health| health.started.load(Relaxed)),
        suspended: (health.map(Health::ensure_running) == Some(Err(Fault::Suspended {}))).into(),
        failure: health.and_then(Health::failure).unwrap_or(FromZeros::new_zeroed()),
    };
    memory.store(layout::STATUS, status).map_or(UNREADABLE, |()| SUCCESS)
}

/// See [`OpenThread`].
pub fn open_thread(Control { comm, block }: &Control, args: &OpenThread) -> Result {
    let (context, slot) = (&comm.context, args.id.slot());
    let moving = context.threads.at(slot).map(|_| context.threads.get(args.id)).transpose()?;
    let lock = moving.map(|_| context.health.lock(block.queue_timeout())).transpose()?;
    if lock.is_some() {
        comm.c_lock.known_threads.clear();
    }
    // SAFETY: the host vouches for the addresses. If the thread is moving, the lock keeps
    // operations away from it, and polls are control launches.
    unsafe { context.threads.open((comm.device, context.generation), args) }?;
    drop(lock);
    let thread = context.threads.get(args.id)?;
    labels::thread(context, thread);
    crate::defmt::debug!(
        "thread {=usize} has queue {=u32} of depth {=u64} and {=usize} notifies",
        slot,
        thread.ring.view.queue.sq_id,
        thread.ring.view.depth,
        thread.notifies().len()
    );
    Ok(())
}

/// See [`CloseThreads`].
pub fn close_threads(Control { comm, block }: &Control, _: &CloseThreads) -> Result {
    let _lock = comm.context.health.lock(block.queue_timeout())?;
    // A recorded task may name one of these threads, or one of their notifies.
    comm.context.cache.clear();
    comm.c_lock.known_threads.clear();
    for index in 0..block.header().words as usize {
        // SAFETY: the lock keeps operations away from the thread, and polls are control launches.
        unsafe { comm.context.threads.close(ThreadId(block.word(index)?)) };
    }
    Ok(())
}

/// See [`Connect`].
pub fn connect(Control { comm, .. }: &Control, args: &Connect) -> Result {
    const SIZE: u64 = size_of::<ChannelDescriptor>() as u64;
    let (context, device) = (&comm.context, (comm.device, comm.context.generation));
    let table = Range { address: args.descriptors, len: args.count.saturating_mul(SIZE) };
    // SAFETY: a `Control` knows that its block's addresses are live.
    let [descriptors, jetties] = [table, args.jetties].map(|it| unsafe { Local::from_raw(it) });
    // There can be hundreds, and each load takes time to start.
    let mut loaded = <[JettyDescriptor; 32]>::new_zeroed();
    for bytes in jetties.chunks(size_of_val(&loaded) as u64) {
        let count = bytes.len() as usize / size_of::<JettyDescriptor>();
        let loaded = loaded.get_mut(..count).unwrap_or_default();
        bytes.load_into(0, loaded)?;
        for jetty in loaded {
            // SAFETY: the host keeps a jetty and its state for as long as its thread.
            unsafe { context.threads.get(jetty.thread)?.jetties.add(jetty) }?;
        }
    }
    for index in 0..args.count {
        let descriptor @ ChannelDescriptor { peer, lane, .. } = descriptors.load(index * SIZE)?;
        let lanes = context.channels.get(peer as usize);
        let refusal = Fault::BadArgument { index: 1, value: peer.into() };
        let cell = lanes.and_then(|lanes| lanes.get(usize::from(lane))).ok_or(refusal)?;
        if cell.get().is_none() || descriptor.added.len == 0 {
            // SAFETY: the host keeps a peer's staging buffers mapped for as long as the communicator.
            let staging = |range| unsafe { Remote::from_raw(range, peer) };
            let staging = [staging(descriptor.inbox)?, staging(descriptor.outbox)?];
            let (address, end) =
                (context.inbox.address(), context.outbox.address() + context.outbox.len());
            let own =
                (context.places.address(), Range { address, len: end.saturating_sub(address) });
            cell.set(ChannelState::connect(&descriptor, staging, device, own)?).ok_or(refusal)?;
        }
        let (state, table) =
            (cell.get().ok_or(refusal)?, descriptor.added_state as *mut AddedNotifies);
        // SAFETY: the host keeps both for as long as the channel, and zeros are an empty table.
        unsafe {
            state.add_notifies(Local::from_raw(descriptor.added), device, || {
                table.write_bytes(0, 1);
                &*table
            })?;
        }
        labels::channel(context, Channel(state));
    }
    crate::defmt::debug!("connected {=u64} channels", args.count);
    Ok(())
}

/// See [`Abort`].
pub fn abort(Control { comm, block }: &Control, args: &Abort) -> Result {
    let health = &comm.context.health;
    if args.suspend == 0 {
        health.fail(Fault::Aborted {}, None);
    } else {
        health.suspend();
    }
    // The host may free the communicator's memory next, so every other launch must leave first,
    // including one that has yet to take the lock or has just released it.
    let has_left = || {
        comm.c_lock.revoke(health);
        health.mutex.is_drained() && !worker::is_used_elsewhere(&comm.log)
    };
    let deadline = Deadline::after(block.queue_timeout());
    while !has_left() {
        if deadline.passed() {
            return Err(Fault::Busy { seconds: block.header().queue_timeout.into() });
        }
        deadline.relax();
    }
    Ok(())
}

/// See [`Poll`].
pub fn poll(Control { comm, .. }: &Control, _: &Poll) -> Result {
    for thread in comm.context.threads.with_queues() {
        if let Err(fault) = check_queue(thread, comm.wait_timeout.load(Relaxed)) {
            comm.context.health.fail(fault, Some(thread));
        }
    }
    comm.c_lock.fail_if_abandoned(&comm.context.health);
    Ok(())
}

/// Looks for a failed task, and for an MC2 or count wait that has lasted more than `seconds`.
fn check_queue(thread: &ThreadState, seconds: u32) -> Result {
    // A queue may look empty because its last task has failed.
    thread.check_completions()?;
    let Some(entry) = thread.ring.view.running_entry()? else {
        thread.untimed_wait.set(None);
        return Ok(());
    };

    // These waits have no timeout field, so their time counts from the first poll that sees them.
    let seen = thread.untimed_wait.get().filter(|&(id, _)| id == entry.id());
    let since = seen.map_or_else(platform::now, |(_, since)| since);
    let waiting = entry.kind() == kind::CONDITION || entry.is_count_wait();
    thread.untimed_wait.set(waiting.then_some((entry.id(), since)));
    if waiting && Deadline::since(since, Timeout::from_wire(seconds)).passed() {
        return Err(Fault::TurnTimeout { seconds: seconds.into() });
    }
    Ok(())
}
