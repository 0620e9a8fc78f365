//! One call of a kernel function.

use aicpu_shared::control::{OPERATOR_THREADS, Place};
use aicpu_shared::hooks::Subject;
use aicpu_shared::hosted::NativeOnly;
use aicpu_shared::operator::COMMON_LANE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::context::Context;
use super::record::Site;
use crate::queue::batch::Batch;
use crate::queue::writer::Queue;
use crate::raw::block::Block;
use crate::raw::check::check_width;
use crate::raw::label;
use crate::raw::thread_state::ThreadState;
use crate::transport::channel::PeerChannels;
use crate::{
    Cached, Channel, CountNotify, ExecStatus, Fault, Generation, Lane, LaunchMode, LinkType, Local,
    Remote, Result, Stall, Tag, TaskInfo, Thread, ThreadId, Timeout,
};

/// A kernel's access to its communicator during one call: threads, channels, buffers and
/// batching. The communicator is locked while a `Launch` exists.
// The batch comes first, so that a thread's pointer to it is the pointer to the launch.
#[repr(C)]
pub struct Launch<'a> {
    pub(crate) batch: Batch<'a>,
    pub(crate) context: &'a Context,
    main: &'a ThreadState,
    /// A copy of the context's, which saves a load for each peer in a loop over them.
    channels: &'a [PeerChannels],
}

impl<'a> Launch<'a> {
    /// Starts in a batch with no name. The caller holds the communicator's lock.
    #[inline(always)]
    pub(crate) fn new(context: &'a Context, block: Block<'a>, main: &'a ThreadState) -> Self {
        let notify_timeout = main.encoder.timeout(block.header().notify_timeout);
        let batch = Batch::new(&context.health, notify_timeout, block);
        Self { batch, context, main, channels: context.channels }
    }

    /// The number of this rank.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.context.config.rank
    }

    /// The number of ranks in the communicator, at least 1.
    #[inline(always)]
    pub fn ranks(&self) -> u32 {
        self.context.config.ranks.max(1)
    }

    /// The generation of this chip.
    pub fn generation(&self) -> Generation {
        self.context.generation
    }

    /// The number of network layers: 2 if the ranks are on several servers, and otherwise 1.
    pub fn layers(&self) -> u32 {
        self.context.config.layers
    }

    /// The server of `rank`. Servers are numbered from 0, in the order of their first ranks.
    pub fn server(&self, rank: u32) -> Result<u32> {
        Ok(self.location(rank)?.server.into())
    }

    /// The kind of link between this rank and `peer`, whether or not they have a channel.
    pub fn link(&self, peer: u32) -> Result<LinkType> {
        let link = self.location(peer)?.link;
        LinkType::from_code(link as u8).ok_or(Fault::BadArgument { index: 0, value: link.into() })
    }

    /// Whether some ranks are joined by RoCE on the hosted transport. Every rank gets the same
    /// answer.
    ///
    /// A channel whose link is RoCE then cannot read, and writes only from this rank's staging
    /// buffers. A write may still be running when later tasks start, so its source is free only
    /// once the peer has answered a record that follows it. The inbox is not the outbox.
    #[inline(always)]
    pub fn has_write_only_links(&self) -> bool {
        self.context.config.has_write_only_links != 0
    }

    /// The ranks that this one reaches within `layer`, itself included, in order. Layer 0 is this
    /// server, and layer 1 is all servers.
    pub fn group(&self, layer: u32) -> impl Iterator<Item = u32> {
        let own = self.server(self.rank());
        (0..self.ranks()).filter(move |&rank| layer > 0 || self.server(rank) == own)
    }

    fn location(&self, rank: u32) -> Result<Place> {
        self.context.places.load(4 + 4 * u64::from(rank))
    }

    /// The number of ranks in a team, at least 1. Teams are equal runs of consecutive ranks that
    /// share a server, so rank `r` is in team `r / team_size`. The size divides the rank count.
    #[inline(always)]
    pub fn team_size(&self) -> u32 {
        self.context.config.team.max(1)
    }

    /// The memory that the host asked for with `KernelCall::scratch`. It starts as zeros, and
    /// keeps its bytes from one launch of this entry point to the next.
    pub fn scratch(&self) -> Result<Local<'a>> {
        self.local(usize::from(self.batch.block.header().locals).wrapping_sub(1))
    }

    /// The `index`th buffer that the host added with `KernelCall::buffer`.
    #[inline(always)]
    pub fn local(&self, index: usize) -> Result<Local<'a>> {
        self.batch.block.local(index)
    }

    /// The `index`th peer buffer of this launch, which belongs to `peer`. The built-in operators
    /// use this, and a user's kernel a [`Window`](crate::Window).
    #[doc(hidden)]
    #[inline(always)]
    pub fn remote(&self, index: usize, peer: u32) -> Result<Remote<'a>> {
        self.batch.block.remote(index, peer)
    }

    /// The `index`th word that the host added with `KernelCall::words`.
    #[inline(always)]
    pub fn word(&self, index: usize) -> Result<u64> {
        self.batch.block.word(index)
    }

    /// The number of words that the host added.
    pub fn words(&self) -> usize {
        self.batch.block.header().words as usize
    }

    /// This rank's staging buffer for data that peers write to it.
    #[inline(always)]
    pub fn inbox(&self) -> Local<'a> {
        self.context.inbox
    }

    /// This rank's staging buffer for data that peers read from it. It may be the same memory as
    /// the inbox.
    #[inline(always)]
    pub fn outbox(&self) -> Local<'a> {
        self.context.outbox
    }

    /// The size of the smallest staging buffer of any rank. Every rank gets the same value, so
    /// ranks that size their chunks from it agree without communicating.
    #[inline(always)]
    pub fn min_staging_bytes(&self) -> u64 {
        self.context.config.smallest_staging
    }

    /// The main thread. It starts after the earlier work of the host's stream, and that stream
    /// waits for it. Start every other thread from it with a notify. When the kernel returns, the
    /// main thread waits for all that it has used.
    #[inline(always)]
    pub fn main(&self) -> Thread<'_, 'a> {
        self.on(self.main)
    }

    /// One of the helper threads that the host asked for, numbered from 1.
    #[inline(always)]
    pub fn helper(&self, number: usize) -> Result<Thread<'_, 'a>> {
        let found = self.context.threads.at(number);
        let helper = found.filter(|_| (1..OPERATOR_THREADS).contains(&number));
        Ok(self.on(helper.ok_or(Fault::NoSuchThread { handle: number as u64 })?))
    }

    /// A thread that the host created or exported.
    #[inline(always)]
    pub fn thread(&self, id: ThreadId) -> Result<Thread<'_, 'a>> {
        Ok(self.on(self.context.threads.get(id)?))
    }

    #[inline(always)]
    fn on(&self, thread: &'a ThreadState) -> Thread<'_, 'a> {
        Thread(Queue { batch: &self.batch, thread })
    }

    /// The channel to `peer`, which the host connected for `KernelCall::peers`.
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
        let state = self.channels.get(peer as usize).and_then(|all| all.get(lane as usize)?.get());
        state.map(Channel).ok_or(Fault::NoSuchChannel { peer: peer.into(), lane: lane.into() })
    }

    /// The channel in one place of the table, which has each peer's lanes in turn.
    #[inline(always)]
    pub(crate) fn channel_in_slot(&self, slot: usize) -> Option<Channel<'a>> {
        self.channels.as_flattened().get(slot)?.get().map(Channel)
    }

    /// The count notify whose id the host passed. Only an A5 has these.
    pub fn count_notify(&self, id: u32) -> Result<CountNotify> {
        if self.batch.hosting.is_some() {
            return Err(NativeOnly::CountNotify.into());
        }
        if self.generation() != Generation::A5 {
            return Err(Fault::NeedsA5 {});
        }
        check_width(id.into(), Generation::A5.notify_id_bits().into()).map(|_| CountNotify(id))
    }

    /// Sets the timeout of the notify waits that follow in this launch.
    pub fn set_notify_timeout(&self, timeout: Timeout) {
        self.batch.notify_timeout.set(self.main.encoder.timeout(timeout.to_wire()));
    }

    /// Sets how long this launch waits for room in a full queue.
    pub fn set_queue_timeout(&self, timeout: Timeout) {
        self.batch.queue_timeout.set(timeout);
    }

    /// Starts or ends a batch. Batches do not nest, and a named one ends only under its own tag.
    #[inline(always)]
    pub fn set_mode(&self, mode: LaunchMode, tag: Tag) -> Result {
        self.batch.set_mode(mode, tag)
    }

    /// Launches the queued tasks of every thread, in order of first use. It never blocks.
    pub fn dispatch_all(&self) -> Result {
        self.context.cache.note_dispatch();
        self.batch.publish_all()
    }

    /// Blocks until one of two threads has room for `tasks` more, and returns its index: 0 if both
    /// have. Queueing on whichever has room keeps two threads that depend on different peers from
    /// holding each other up. On the hosted transport it is always 0.
    pub fn first_with_room(&self, threads: [Thread<'_, 'a>; 2], tasks: u64) -> Result<usize> {
        // A flip may need one more slot, and no ring ever has more room than when it is empty.
        let fits = |on: &ThreadState| on.ring.has_room((tasks + 1).min(on.ring.view.depth - 1));
        if self.batch.hosting.is_some() {
            // HCCL does not show how full its queues are.
            return Ok(0);
        }
        let [first, second] = threads.map(|thread| thread.0.thread.require_queue());
        let (first, second) = (first?, second?);
        if !fits(first)? && !fits(second)? {
            self.batch.wait_for_room(first, &|| Ok(fits(first)? || fits(second)?))?;
        }
        Ok(usize::from(!fits(first)?))
    }

    /// Launches the tasks of every thread, and blocks the kernel until the word at `offset` of
    /// `memory` satisfies `until`. It returns that value, or [`Fault::PollTimeout`].
    ///
    /// The word has at most eight bytes. Whatever its writer did before is then visible.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn poll<T: FromBytes + IntoBytes + Immutable + Copy>(
        &self,
        memory: Local,
        offset: u64,
        timeout: Timeout,
        until: impl Fn(T) -> bool,
    ) -> Result<T> {
        const { assert!(size_of::<T>() <= 8, "a polled word has at most eight bytes") };
        let mut word: T = memory.peek(offset)?;
        let look = || memory.peek(offset).map(|value| word = value).map(|()| until(word));
        if self.batch.poll(timeout, look)? {
            return Ok(word);
        }
        let seen = word.as_bytes().iter().rev().fold(0, |seen, &byte| seen << 8 | u64::from(byte));
        Err(Fault::PollTimeout {
            address: memory.address() + offset,
            bytes: size_of::<T>() as u64,
            seen,
        })
    }

    /// As [`poll`](Self::poll), for a condition on several words, which `is_ready` reads with
    /// [`Local::peek`]. It returns `false` if the timeout passes first.
    pub fn poll_until(
        &self,
        timeout: Timeout,
        is_ready: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        self.batch.poll(timeout, is_ready)
    }

    /// Gives `memory` the name by which the virtual NPU's findings and traces call it. The fields
    /// of an [`entry!`](crate::entry) struct have theirs already. On a device this does nothing.
    #[inline(always)]
    pub fn name(&self, memory: Local, name: &str) {
        if label::is_wanted() {
            self.label(memory, ("{name}", name), 0);
        }
    }

    /// As [`name`](Self::name), with a [pattern](aicpu_shared::hooks::Label::pattern).
    #[cold]
    #[inline(never)]
    pub(crate) fn label(&self, memory: Local, pattern_and_name: (&str, &str), number: u64) {
        let subject = Subject::Memory { address: memory.address(), len: memory.len() };
        label::set(self.rank(), subject, pattern_and_name, [number, 0]);
    }

    /// Runs `scope`, and calls `callback` after each task that it queues. If the callback returns
    /// a fault, so does the call that queued the task.
    pub fn with_task_callback<T>(
        &self,
        callback: impl Fn(&TaskInfo) -> Result,
        scope: impl FnOnce() -> T,
    ) -> T {
        self.batch.with_task_callback(callback, scope)
    }

    /// Runs `scope`. While that is blocked on a queue, `callback` is asked again and again
    /// whether to keep waiting.
    pub fn with_exec_status<T>(
        &self,
        callback: impl Fn(&Stall) -> ExecStatus,
        scope: impl FnOnce() -> T,
    ) -> T {
        let after_outer = |stall: &Stall, outer| match outer {
            None | Some(ExecStatus::Continue) => callback(stall),
            Some(decided) => decided,
        };
        self.batch.on_stall.with(after_outer, scope)
    }

    /// Queues the tasks of `operator`. The first call with a `tag` runs the operator and records
    /// its tasks, and later calls replay them.
    ///
    /// A replay moves every address inside `buffers` (usually input and output) to where those
    /// are now, and renews the task ids. If any other buffer that the tasks use has moved, the
    /// operator is recorded again. Anything else that changes the tasks needs another `tag`.
    pub fn cached(
        &self,
        tag: &str,
        buffers: [Local; 2],
        operator: impl FnOnce() -> Result,
    ) -> Result<Cached> {
        if self.batch.hosting.is_some() {
            return operator().map(|()| Cached::Bypassed);
        }
        // A replay skips a fence, so the lists on both sides of it must not share a doorbell.
        self.batch.close_fast_paths();
        let mut operator = Some(operator);
        let run_once = &mut || operator.take().map_or(Ok(()), |operator| operator());
        self.context.cache.run(&self.site(buffers), tag, run_once)
    }

    /// As [`cached`](Self::cached), for a built-in operator whose tasks depend only on its
    /// `arguments` and `buffers`. The second such call is recorded, and later ones are replayed.
    #[doc(hidden)]
    #[inline(always)]
    pub fn cached_if_repeated(
        &self,
        arguments: [u64; 4],
        buffers: [Local; 2],
        operator: &mut dyn FnMut() -> Result,
    ) -> Result {
        let (site, staging) = (self.site(buffers), self.outbox());
        // Staging memory must not move with a buffer that a C program has put inside it.
        if self.batch.hosting.is_some() || site.movable_overlaps(staging.address(), staging.len()) {
            return operator();
        }
        self.context.cache.run_call(&site, arguments, operator)
    }

    #[inline(always)]
    fn site<'l>(&'l self, movable: [Local<'l>; 2]) -> Site<'l, 'a> {
        let Context { threads, channels, generation, .. } = self.context;
        Site { batch: &self.batch, threads, channels, generation: *generation, movable }
    }

    /// Forgets the recording under `tag`, if there is one, and frees its memory.
    pub fn clear_cached(&self, tag: &str) -> Result {
        self.context.cache.remove(tag)
    }
}
