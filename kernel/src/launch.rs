//! One call of a kernel: what it was given, and when its tasks leave.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::OPERATOR_THREADS;
use aicpu_shared::launch::hash;
use aicpu_shared::operator::COMMON_LANE;
use aicpu_shared::sqe::{Sqe, TimeoutWords};

use crate::raw::block::Block;
use crate::raw::context::Context;
use crate::raw::hook::Hook;
use crate::raw::platform;
use crate::raw::twin::{Twin, TwinList};
use crate::{
    Channel, ExecStatus, Fault, Generation, Lane, LaunchMode, Local, Remote, Result, Stall, Thread,
    ThreadId, Timeout,
};

/// The name of a batch. On the device it only pairs a batch's end with its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(u64);

impl Tag {
    /// The tag of a batch with no name.
    pub const DEFAULT: Self = Self::new("");

    /// The tag called `name`; the empty name is the default tag.
    pub const fn new(name: &str) -> Self {
        Self(hash(name.as_bytes()))
    }
}

/// A task that has just been queued.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TaskInfo {
    /// Its thread.
    pub thread: ThreadId,
    /// That thread's hardware queue.
    pub sq_id: u32,
    /// Its entry, id included.
    pub sqe: Sqe,
    /// The device's clock, in nanoseconds.
    pub time: u64,
}

/// What a kernel works through. It holds the communicator's lock.
pub struct Launch<'a> {
    pub(crate) context: &'a Context,
    pub(crate) block: Block<'a>,
    main: &'a Twin,
    pub(crate) batching: Cell<bool>,
    tag: Cell<Tag>,
    pub(crate) notify_timeout: Cell<TimeoutWords>,
    pub(crate) queue_timeout: Cell<Timeout>,
    pub(crate) written: TwinList<'a>,
    /// Why the last slow path gave `false`. Returning a whole fault would cost every call site a
    /// stack slot and several moves.
    pub(crate) parked_fault: Cell<Fault>,
    on_task: Hook<TaskInfo, Result>,
    pub(crate) on_stall: Hook<Stall, ExecStatus>,
}

impl<'a> Launch<'a> {
    /// Runs `kernel` between the hand-overs with the host's stream. A fault fails the communicator.
    #[inline(always)]
    pub(crate) fn run(
        context: &'a Context,
        block: Block<'a>,
        kernel: &dyn Fn(&Launch) -> Result,
    ) -> Result {
        let queue_timeout = Timeout::from_wire(block.header.queue_timeout);
        let _lock = match context.lock(queue_timeout) {
            Ok(lock) => lock,
            Err(fault) => return stop(context, fault),
        };
        context.started.store(block.header.sequence, Relaxed);
        context.turn_timeout.store(block.header.notify_timeout, Relaxed);
        let Some(main) = context.twin_at(0).filter(|main| main.has_queue()) else {
            return stop(context, Fault::NoSuchThread { handle: 0 });
        };
        let launch = Self::new(context, block, main, queue_timeout);
        launch.hand_over(kernel).or_else(|fault| {
            launch.discard();
            stop(context, fault)
        })
    }

    /// In an unnamed batch. The caller holds the communicator's lock.
    #[inline(always)]
    pub(crate) fn new(
        context: &'a Context,
        block: Block<'a>,
        main: &'a Twin,
        queue_timeout: Timeout,
    ) -> Self {
        Self {
            context,
            main,
            batching: Cell::new(true),
            tag: Cell::new(Tag::DEFAULT),
            notify_timeout: Cell::new(main.encoder.timeout(block.header.notify_timeout)),
            parked_fault: Cell::new(Fault::Aborted {}),
            queue_timeout: Cell::new(queue_timeout),
            written: TwinList::default(),
            on_task: Hook::new(),
            on_stall: Hook::new(),
            block,
        }
    }

    #[inline(always)]
    fn hand_over(&self, kernel: &dyn Fn(&Launch) -> Result) -> Result {
        self.context.ensure_running()?;
        self.written.insert(self.main);
        self.main.needs_attention.set(false);
        self.main().wait_as_usual(self.context.go)?;
        kernel(self)?;
        // A kernel that swallowed a failure of its queues must not look as if it had succeeded.
        self.context.ensure_running()?;
        self.main().record_id(self.context.done)?;
        self.flush()
    }

    /// This rank.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.context.rank
    }

    /// How many ranks there are, at least 1.
    #[inline(always)]
    pub fn ranks(&self) -> u32 {
        self.context.ranks.max(1)
    }

    /// The number of ranks in a team, at least 1. Teams are equal runs of consecutive ranks that
    /// share a server, so rank `r` is in team `r / team_size`. The size divides the rank count.
    #[inline(always)]
    pub fn team_size(&self) -> u32 {
        self.context.team.max(1)
    }

    /// The size of the smallest staging buffer of any rank. Every rank gets the same value, so
    /// ranks that size their chunks from it agree without communicating.
    #[inline(always)]
    pub fn min_staging_bytes(&self) -> u64 {
        self.context.smallest_staging
    }

    /// The chip's generation.
    pub fn generation(&self) -> Generation {
        self.context.generation
    }

    /// The memory that the host asked for with `KernelCall::scratch`. It starts as zeros, and
    /// keeps its bytes from one launch of this entry point to the next.
    pub fn scratch(&self) -> Result<Local<'a>> {
        self.local(usize::from(self.block.header.locals).wrapping_sub(1))
    }

    /// The `index`th buffer that the host added with `KernelCall::buffer`.
    #[inline(always)]
    pub fn local(&self, index: usize) -> Result<Local<'a>> {
        self.block.local(index).map(Local::new)
    }

    /// The `index`th peer buffer of this launch. The host passes these only to the built-in
    /// operators, for registered buffers in offload mode.
    #[inline(always)]
    pub fn remote(&self, index: usize) -> Result<Remote<'a>> {
        self.block.remote(index).map(Remote::new)
    }

    /// The `index`th word that the host added with `KernelCall::words`.
    #[inline(always)]
    pub fn word(&self, index: usize) -> Result<u64> {
        self.block.word(index)
    }

    /// How many words the launch has.
    pub fn words(&self) -> usize {
        self.block.header.words as usize
    }

    /// This rank's staging buffer for what peers write to it.
    #[inline(always)]
    pub fn inbox(&self) -> Local<'a> {
        Local::new(self.context.inbox)
    }

    /// This rank's staging buffer for what peers read from it. It may be the inbox.
    #[inline(always)]
    pub fn outbox(&self) -> Local<'a> {
        Local::new(self.context.outbox)
    }

    /// The thread that follows the host's stream and that the host's stream waits for. Every
    /// other thread must be started from it and joined back to it with notifies.
    #[inline(always)]
    pub fn main(&self) -> Thread<'_, 'a> {
        Thread::new(self, self.main)
    }

    /// One of the helper threads that the host asked for, counted from 1.
    #[inline(always)]
    pub fn helper(&self, number: usize) -> Result<Thread<'_, 'a>> {
        let twin = self.context.twin_at(number).filter(|_| (1..OPERATOR_THREADS).contains(&number));
        Ok(Thread::new(self, twin.ok_or(Fault::NoSuchThread { handle: number as u64 })?))
    }

    /// A thread that the host created or exported.
    pub fn thread(&self, id: ThreadId) -> Result<Thread<'_, 'a>> {
        Ok(Thread::new(self, self.context.twin(id)?))
    }

    /// The channel to `peer`, which the host has connected.
    #[inline(always)]
    pub fn channel(&self, peer: u32) -> Result<Channel<'a>> {
        self.channel_at(peer, COMMON_LANE)
    }

    /// The channel that carries one kind of point-to-point message between this rank and `peer`.
    /// `KernelCall::messages` connects the ones for [`Lane::Send`] and [`Lane::Recv`].
    #[inline(always)]
    pub fn message_channel(&self, peer: u32, lane: Lane) -> Result<Channel<'a>> {
        self.channel_at(peer, lane.number(self.rank(), peer))
    }

    #[inline(always)]
    fn channel_at(&self, peer: u32, lane: u32) -> Result<Channel<'a>> {
        self.context
            .channel(peer, lane)
            .map(Channel)
            .ok_or(Fault::NoSuchChannel { peer: peer.into(), lane: lane.into() })
    }

    /// Sets the limit on the notify waits that follow, for this launch.
    pub fn set_notify_timeout(&self, timeout: Timeout) {
        self.notify_timeout.set(self.main.encoder.timeout(timeout.to_wire()));
    }

    /// Sets how long a full queue is waited for, for this launch.
    pub fn set_queue_timeout(&self, timeout: Timeout) {
        self.queue_timeout.set(timeout);
    }

    /// Starts or ends a batch. Batches do not nest, and a named one ends only under its own tag.
    #[inline(always)]
    pub fn set_mode(&self, mode: LaunchMode, tag: Tag) -> Result {
        let open = self.tag.get();
        if open != Tag::DEFAULT && (open != tag || mode == LaunchMode::Batch) {
            return Err(Fault::WrongTag { open: open.0, given: tag.0 });
        }
        let was_batching = self.batching.replace(mode == LaunchMode::Batch);
        self.tag.set(if mode == LaunchMode::Batch { tag } else { Tag::DEFAULT });
        if mode == LaunchMode::Reserved && open != Tag::DEFAULT {
            self.discard();
        } else if was_batching {
            self.flush()?;
        }
        Ok(())
    }

    /// Launches every thread's tasks, in order of first use. It never blocks.
    pub fn dispatch_all(&self) -> Result {
        self.written.iter().try_for_each(|twin| twin.ring.publish())
    }

    /// Launches everything and starts a new list.
    #[inline(always)]
    fn flush(&self) -> Result {
        while let Some(twin) = self.written.pop() {
            if !self.launch_at_once(twin) {
                return Err(self.parked_fault.get());
            }
        }
        Ok(())
    }

    /// A doorbell has failed. Nothing that has not left may leak into a later launch.
    #[cold]
    #[inline(never)]
    fn refused(&self, twin: &Twin, fault: Fault) -> bool {
        self.parked_fault.set(fault);
        twin.ring.discard();
        self.discard();
        false
    }

    /// Whether `result` is a success; if not, its fault is parked.
    pub(crate) fn park(&self, result: Result) -> bool {
        result.map_err(|fault| self.parked_fault.set(fault)).is_ok()
    }

    #[cold]
    pub(crate) fn discard(&self) {
        while let Some(twin) = self.written.pop() {
            twin.ring.discard();
        }
    }

    /// Runs `scope`, calling `callback` after each task that it queues. The callback's fault
    /// becomes that call's.
    pub fn with_task_callback<T>(
        &self,
        callback: impl Fn(&TaskInfo) -> Result,
        scope: impl FnOnce() -> T,
    ) -> T {
        self.written.iter().for_each(|twin| twin.needs_attention.set(true));
        self.on_task
            .with(|task, outer| outer.unwrap_or(Ok(())).and_then(|()| callback(task)), scope)
    }

    #[cfg(feature = "catch-panics")]
    pub(crate) fn forget_callbacks(&self) {
        self.on_task.forget();
        self.on_stall.forget();
    }

    /// What follows an entry, unless its thread is already listed in a plain batch.
    #[inline(never)]
    pub(crate) fn attend(&self, twin: &'a Twin) -> bool {
        if self.on_task.is_set() {
            return self.report_task(twin);
        }
        if !self.batching.get() {
            return self.launch_at_once(twin);
        }
        self.written.insert(twin);
        twin.needs_attention.set(false);
        true
    }

    #[inline(never)]
    fn launch_at_once(&self, twin: &Twin) -> bool {
        twin.ring.publish().map_or_else(|fault| self.refused(twin, fault), |()| true)
    }

    #[cold]
    #[inline(never)]
    fn report_task(&self, twin: &'a Twin) -> bool {
        self.written.insert(twin);
        let sq_id = twin.ring.geometry.queue.sq_id;
        let task =
            TaskInfo { thread: twin.id, sq_id, sqe: twin.ring.last(), time: platform::now() };
        self.park(self.on_task.call(&task).unwrap_or(Ok(())))
            && (self.batching.get() || self.launch_at_once(twin))
    }
}

/// A suspended launch has done what it was asked to; any other fault fails the communicator.
#[cold]
fn stop(context: &Context, fault: Fault) -> Result {
    if let Fault::Suspended {} = fault {
        context.suspend();
        return Ok(());
    }
    defmt::error!("operation {=u64} stopped", context.started.load(Relaxed));
    Err(context.fail(fault, None))
}
