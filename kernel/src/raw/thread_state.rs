//! The device's state of one AICPU thread: its ring and its notifies, checked once at set-up.

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;

use aicpu_shared::control::{NotifyDescriptor, OpenThread, ThreadDescriptor, layout};
use aicpu_shared::hosted;
use aicpu_shared::launch::Range;
use aicpu_shared::sqe::Encoder;

use super::check::{check_width, expect_stamp};
use super::driver::{HardwareQueue, LocalDevice};
use super::jetty::Jetties;
use super::primitives::{CAN_BE_HOSTED, ThreadHandle};
use super::ring::Ring;
use super::source_lines::SourceLines;
use crate::{Fault, Generation, Local, NotifyId, Result, ThreadId};

/// What the kernel keeps for a thread. It lives in memory that the host frees only after it has
/// closed the thread.
pub struct ThreadState {
    /// Its fast path is open only while an entry needs nothing but being written: the thread is
    /// listed in an open batch that has no task callback.
    pub ring: Ring,
    pub encoder: Encoder,
    /// HCCL's thread, on the hosted transport. The ring then has no slots.
    hccl_thread: Option<ThreadHandle>,
    /// How many tasks HCCL's thread has been given.
    pub hosted_tasks: Cell<u64>,
    listed: Cell<bool>,
    next_listed: Cell<Option<NonNull<ThreadState>>>,
    /// The length of the table of notify ids, which follows this state.
    notifies: usize,
    pub id: ThreadId,
    /// The notify through which a launch joins this thread. No kernel can name it.
    pub joined: Option<NotifyId>,
    /// How many tasks had been queued when the running launch began.
    pub written_before: Cell<u64>,
    /// How many entries the last operation gave it, once a user's kernel has run.
    pub last_entries: AtomicU64,
    /// Used only by polls: the id of the MC2 or count wait at the head, and when it was first seen.
    pub untimed_wait: Cell<Option<(u32, u64)>>,
    pub lines: SourceLines,
    pub jetties: Jetties,
}
const _: () = assert!(size_of::<ThreadState>() as u64 <= layout::THREAD_BYTES);

impl ThreadState {
    /// Builds the state in the memory that the descriptor names. A thread that is moving there
    /// keeps the ring and the jetties of its `previous` state.
    ///
    /// # Safety
    /// The addresses in `args` are live for their stated sizes, and `previous` is never used again.
    pub(super) unsafe fn build(
        (device, generation): (LocalDevice, Generation),
        args: &OpenThread,
        previous: Option<&Self>,
    ) -> Result<*mut Self> {
        const HEADER: u64 = size_of::<ThreadDescriptor>() as u64;
        const NOTIFY: u64 = size_of::<NotifyDescriptor>() as u64;
        // SAFETY: the caller's promise, for each range that `args` leads to.
        let live = |address, len| unsafe { Local::from_raw(Range { address, len }) };
        let descriptor: ThreadDescriptor = live(args.descriptor, HEADER).load(0)?;
        expect_stamp(descriptor.stamp, ThreadDescriptor::STAMP)?;
        let memory = live(descriptor.state.address, descriptor.state.len);
        let state = NonNull::new(memory.address() as *mut Self)
            .ok_or(Fault::BadArgument { index: 2, value: 0 })?;

        let count = u64::from(descriptor.notifies);
        let table_end = memory.slice(0, layout::THREAD_BYTES + 4 * count)?.len();
        // SAFETY: the host vouches for the handle, as it does for addresses.
        let hccl_thread = unsafe { ThreadHandle::new(args.hccl_thread) }?;
        let has_ring =
            descriptor.stream_type == ThreadDescriptor::DEVICE_STREAM && hccl_thread.is_none();
        let (slot, is_joined) = (args.id.slot(), has_ring && args.id.slot() != 0);
        let source = live(args.descriptor + HEADER, (count + u64::from(is_joined)) * NOTIFY);
        let open = |index| match hccl_thread {
            Some(_) => check_width(index + u64::from(hosted::FIRST_NOTIFY), 16)
                .map(|index| NotifyId::hosted(slot, index as u32)),
            None => {
                let notify = source.load(index * NOTIFY)?;
                NotifyId::open(&notify, generation, descriptor.notify_load != 0)
            }
        };
        // SAFETY: the table of notify ids follows the state in the caller's memory.
        let table = unsafe { state.byte_add(layout::THREAD_BYTES as usize) }.cast::<NotifyId>();
        for index in 0..count {
            let id = open(index)?;
            // SAFETY: the table has room for `count` ids.
            unsafe { table.add(index as usize).write(id) };
        }
        let joined = is_joined.then(|| open(count)).transpose()?;
        let joined = joined.or(hccl_thread.map(|_| NotifyId::hosted(slot, hosted::JOINED)));

        let ThreadDescriptor { sq_id, logical_cq_id, stream_id, .. } = descriptor;
        let queue = HardwareQueue { device, sq_id, logical_cq_id, stream_id };
        let ring = match previous {
            // SAFETY: this is a move, since the caller gives `previous` up.
            Some(previous) => unsafe { core::ptr::read(&previous.ring) },
            None if !has_ring => Ring::absent(queue, generation),
            None => {
                if generation == Generation::A3 {
                    device.claim_stream(check_width(stream_id.into(), 16)? as u32)?;
                }
                Ring::open(queue, generation)?
            }
        };
        ring.close_fast_path();
        let rest = memory.chunk(table_end.next_multiple_of(64), u64::MAX);
        let value = Self {
            ring,
            encoder: Encoder::new(generation),
            hccl_thread,
            hosted_tasks: Cell::new(0),
            listed: Cell::new(false),
            next_listed: Cell::new(None),
            notifies: count as usize,
            id: args.id,
            joined,
            written_before: Cell::new(0),
            last_entries: AtomicU64::new(0),
            untimed_wait: Cell::new(None),
            jetties: Jetties::of(previous.map(|previous| &previous.jetties)),
            // SAFETY: the rest of the caller's memory lives as long, and has no other use.
            lines: unsafe { SourceLines::new(rest) },
        };
        // SAFETY: the caller's memory has room, and device allocations are aligned.
        unsafe { state.write(value) };
        Ok(state.as_ptr())
    }

    #[inline(always)]
    pub fn notifies(&self) -> &[NotifyId] {
        let table = core::ptr::from_ref(self).addr() + layout::THREAD_BYTES as usize;
        // SAFETY: a state exists only where `build` wrote it, and the table that `build` filled lives
        // as long.
        unsafe { core::slice::from_raw_parts(table as *const NotifyId, self.notifies) }
    }

    /// Takes back the unpublished entries, and the WQEs that they would have released.
    #[inline(never)]
    pub fn discard(&self) {
        let kept = self.ring.published_entries();
        for sqe in self.ring.unpublished_entries() {
            self.jetties.released_by(&sqe).into_iter().for_each(|(_, wqes)| wqes.discard(kept));
        }
        self.ring.discard();
    }

    /// HCCL's thread, on the hosted transport.
    #[inline(always)]
    pub fn hosted(&self) -> Option<ThreadHandle> {
        self.hccl_thread.filter(|_| CAN_BE_HOSTED)
    }

    /// How many tasks have been queued and not taken back.
    pub fn written(&self) -> u64 {
        self.ring.written() + self.hosted_tasks.get()
    }

    /// Hands the queued tasks to the hardware. HCCL does that only for all threads at once.
    #[inline(always)]
    pub fn publish(&self) -> Result {
        if self.ring.has_unpublished() {
            return self.ring.publish();
        }
        self.hosted().map_or(Ok(()), ThreadHandle::launch_all)
    }

    /// Returns `memory` for as long as this thread is borrowed.
    pub fn for_launch(&self, memory: Local) -> Local<'_> {
        // SAFETY: a kernel borrows a thread only during a launch, and its slices last that long.
        unsafe { Local::from_raw(Range { address: memory.address(), len: memory.len() }) }
    }

    /// Whether it has a ring for kernels to write to. A host thread and a hosted one have none.
    pub fn has_queue(&self) -> bool {
        self.ring.view.depth != 0
    }

    /// Returns this state if it has a ring.
    pub fn require_queue(&self) -> Result<&Self> {
        if self.has_queue() { Ok(self) } else { Err(Fault::HostThread { handle: self.id.0 }) }
    }

    /// Reads the completion queue, and returns the first failed task as a fault.
    pub fn check_completions(&self) -> Result {
        let Some(entry) = self.ring.view.queue.take_failure()? else { return Ok(()) };
        self.ring.view.note_failure(entry.id);
        let (task, slot, kind) = (entry.id, self.id.slot(), entry.error_type);
        crate::defmt::error!(
            "task {=u32:#x} of thread {=usize} failed: error type {=u8:#x}",
            task,
            slot,
            kind
        );
        Err(Fault::TaskFailed {
            error_type: entry.error_type.into(),
            error_code: entry.error_code.into(),
            sqe_type: entry.sqe_type.into(),
        })
    }
}

/// The threads that a batch has written to, in order of first use. The list is linked through the
/// threads' states, so it needs no allocation and has no limit.
#[derive(Default)]
pub struct ThreadList<'a> {
    first: Cell<Option<&'a ThreadState>>,
    /// Stale while the list is empty.
    last: Cell<Option<&'a ThreadState>>,
}

impl<'a> ThreadList<'a> {
    /// As [`insert`](Self::insert), for a launch's first thread. No thread is listed between launches.
    #[inline(always)]
    pub fn start_with(&self, thread: &'a ThreadState) {
        thread.listed.set(true);
        thread.next_listed.set(None);
        self.first.set(Some(thread));
        self.last.set(Some(thread));
    }

    #[inline(always)]
    pub fn insert(&self, thread: &'a ThreadState) {
        if thread.listed.replace(true) {
            return;
        }
        thread.next_listed.set(None);
        match self.first.get().and(self.last.replace(Some(thread))) {
            Some(last) => last.next_listed.set(Some(thread.into())),
            None => self.first.set(Some(thread)),
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &'a ThreadState> + use<'a> {
        // SAFETY: `insert` made each link from a `&'a ThreadState`.
        let follow = |next: NonNull<ThreadState>| unsafe { next.as_ref() };
        core::iter::successors(self.first.get(), move |thread| thread.next_listed.get().map(follow))
    }

    /// Takes the first thread off the list. Its next entry puts it back.
    #[inline(always)]
    pub fn pop(&self) -> Option<&'a ThreadState> {
        let thread = self.first.get()?;
        self.first.set(self.iter().nth(1));
        thread.listed.set(false);
        thread.ring.close_fast_path();
        Some(thread)
    }
}
