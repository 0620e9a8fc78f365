//! A communicator's state on the device, which concurrent launches share.

use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use aicpu_shared::FaultRecord;
use aicpu_shared::control::{Init, LANES, OpenThread, THREAD_SLOTS, layout};
use aicpu_shared::launch::{Range, Stamp, hash};
use aicpu_shared::status::Failure;
use bitflags::bitflags;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use zerocopy::FromZeros;

use super::driver::LocalDevice;
use super::lease::Lease;
use super::platform::Deadline;
use super::twin::{ChannelEnd, Twin, local_notify};
use crate::cache::CacheIndex;
use crate::{Fault, Generation, Local, NotifyId, Result, ThreadId, Timeout};

bitflags! {
    /// Why a communicator takes no more work.
    #[derive(Clone, Copy)]
    struct Stopped: u8 {
        const FAILED = 1;
        const SUSPENDED = 2;
    }
}

#[repr(C)]
pub struct Context {
    stamp: Stamp,
    memory: u64,
    pub generation: Generation,
    pub device: LocalDevice,
    pub rank: u32,
    pub ranks: u32,
    pub go: NotifyId,
    pub done: NotifyId,
    pub inbox: Range,
    pub outbox: Range,
    pub smallest_staging: u64,
    pub places: Range,
    pub team: u32,
    pub layers: u32,
    pub cache_memory: Range,
    /// Held by whoever writes rings or changes a twin.
    lock: SpinMutex<()>,
    stopped: AtomicU8,
    /// Whether the lock's holder is waiting for a queue.
    pub stalled: AtomicBool,
    /// The sequence number and notify timeout of the last operation to start.
    pub started: AtomicU64,
    pub turn_timeout: AtomicU32,
    failure: SpinMutex<Failure>,
    /// Records written to the log.
    pub log: SpinMutex<u64>,
    slots_used: AtomicUsize,
    threads: [AtomicPtr<Twin>; THREAD_SLOTS],
    pub cache: SpinMutex<CacheIndex>,
    pub lease: Lease,
}
const _: () = assert!(size_of::<Context>() as u64 <= layout::CHANNELS - layout::STATE);

/// Written once, so that connecting needs no lock while an operation runs.
struct ChannelSlot {
    connected: AtomicBool,
    end: MaybeUninit<ChannelEnd>,
}
const _: () = assert!(size_of::<ChannelSlot>() as u64 <= layout::CHANNEL_BYTES);

impl Context {
    /// `libccl_kernel` uses the twins that another library has built, and tracing changes them.
    const STAMP: Stamp = Stamp::new(hash(b"context") ^ size_of::<Twin>() as u64, size_of::<Self>());

    /// # Safety
    /// `memory` has [`layout::context_bytes`] for `init.ranks`, and nothing else uses it.
    pub unsafe fn create<'a>(memory: u64, init: &Init) -> Result<&'a Self> {
        let generation = Generation::from_code(init.generation)
            .ok_or(Fault::BadArgument { index: 0, value: init.generation.into() })?;
        if init.rank >= init.ranks {
            return Err(Fault::BadArgument { index: 2, value: init.rank.into() });
        }
        if !init.ranks.is_multiple_of(init.team.max(1)) {
            return Err(Fault::BadArgument { index: 8, value: init.team.into() });
        }
        let device = LocalDevice::from_physical(init.physical_id)?;
        let (go, done) = (
            local_notify(&init.go, generation, true)?,
            local_notify(&init.done, generation, false)?,
        );
        let place = (memory + layout::STATE) as *mut Self;
        // SAFETY: the caller's memory has room for the state and for every channel slot.
        unsafe {
            place.write(Self {
                stamp: Self::STAMP,
                memory,
                generation,
                device,
                rank: init.rank,
                ranks: init.ranks,
                go,
                done,
                inbox: init.inbox,
                outbox: init.outbox,
                smallest_staging: init.smallest_staging,
                places: init.places,
                team: init.team,
                layers: init.layers,
                cache_memory: init.task_cache,
                lock: SpinMutex::new(()),
                stopped: AtomicU8::new(0),
                stalled: AtomicBool::new(false),
                started: AtomicU64::new(0),
                turn_timeout: AtomicU32::new(0),
                failure: SpinMutex::new(Failure::new_zeroed()),
                log: SpinMutex::new(0),
                slots_used: AtomicUsize::new(0),
                threads: [const { AtomicPtr::new(ptr::null_mut()) }; _],
                cache: SpinMutex::new(CacheIndex::new()),
                lease: Lease::new(),
            });
            let slots = (memory + layout::CHANNELS) as *mut ChannelSlot;
            for index in 0..init.ranks as usize * LANES as usize {
                (&raw mut (*slots.add(index)).connected).write(AtomicBool::new(false));
            }
            Ok(&*place)
        }
    }

    /// The context in `memory`, if this kernel created one there.
    ///
    /// # Safety
    /// `memory` is null, or a communicator's memory that is live for `'a`.
    #[inline(always)]
    pub unsafe fn at<'a>(memory: u64) -> Option<&'a Self> {
        let place = memory.wrapping_add(layout::STATE) as *const Self;
        // SAFETY: the stamp comes first, and only `create` writes it.
        unsafe { (memory != 0 && place.cast::<Stamp>().read() == Self::STAMP).then(|| &*place) }
    }

    /// The status and the log.
    pub fn shared_memory(&self) -> Local<'_> {
        Local::new(Range { address: self.memory, len: layout::STATE })
    }

    #[inline(always)]
    pub fn lock(&self, timeout: Timeout) -> Result<SpinMutexGuard<'_, ()>> {
        self.lock.try_lock().map_or_else(|| self.wait_for_lock(timeout), Ok)
    }

    /// # Safety
    /// The lock's guard has been forgotten, and its holder no longer counts on it.
    pub(super) unsafe fn force_unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.lock.force_unlock() }
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_locked()
    }

    #[cold]
    fn wait_for_lock(&self, timeout: Timeout) -> Result<SpinMutexGuard<'_, ()>> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(guard) = self.lock.try_lock() {
                return Ok(guard);
            }
            self.ensure_running()?;
            if deadline.passed() {
                return Err(Fault::Busy { seconds: timeout.to_wire().into() });
            }
            deadline.relax();
        }
    }

    #[inline(always)]
    pub fn ensure_running(&self) -> Result {
        match Stopped::from_bits_retain(self.stopped.load(Acquire)) {
            stopped if stopped.is_empty() => Ok(()),
            stopped if stopped.contains(Stopped::FAILED) => Err(Fault::Aborted {}),
            _ => Err(Fault::Suspended {}),
        }
    }

    pub fn suspend(&self) {
        self.stopped.fetch_or(Stopped::SUSPENDED.bits(), Release);
    }

    /// Fails the communicator, keeping its first fault. `twin` is the thread that it concerns.
    #[cold]
    pub fn fail(&self, fault: Fault, twin: Option<&Twin>) -> Fault {
        let head =
            twin.and_then(|twin| Some(twin.ring.geometry.entry(twin.ring.geometry.ends().ok()?.0)));
        // Whoever holds the lock is writing an earlier fault, or reading one.
        if let Some(mut failure) = self.failure.try_lock()
            && failure.fault == FaultRecord::NONE
        {
            *failure = Failure {
                fault: fault.into(),
                sequence: self.started.load(Relaxed),
                thread: twin.map_or(ThreadId(0), |twin| twin.id),
                head: head.unwrap_or(FromZeros::new_zeroed()),
            };
            self.stopped.fetch_or(Stopped::FAILED.bits(), Release);
        }
        fault
    }

    pub fn failure(&self) -> Option<Failure> {
        let failed =
            Stopped::from_bits_retain(self.stopped.load(Acquire)).contains(Stopped::FAILED);
        failed.then(|| self.failure.try_lock().map(|failure| *failure)).flatten()
    }

    #[inline(always)]
    pub fn twin_at(&self, slot: usize) -> Option<&Twin> {
        // SAFETY: a twin is removed only under the lock and on the control stream, so neither an
        // operation nor a poll can be holding this reference then.
        unsafe { self.threads.get(slot)?.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn twin(&self, id: ThreadId) -> Result<&Twin> {
        self.twin_at(id.slot())
            .filter(|twin| twin.id == id)
            .ok_or(Fault::NoSuchThread { handle: id.0 })
    }

    /// The twins that have queues.
    pub fn queues(&self) -> impl Iterator<Item = &Twin> {
        (0..self.slots_used.load(Acquire))
            .filter_map(|slot| self.twin_at(slot))
            .filter(|twin| twin.has_queue())
    }

    pub fn open_thread(&self, args: &OpenThread, timeout: Timeout) -> Result {
        let slot =
            self.threads.get(args.id.slot()).ok_or(Fault::NoSuchThread { handle: args.id.0 })?;
        let previous = self.twin_at(args.id.slot()).map(|_| self.twin(args.id)).transpose()?;
        let _guard = previous.map(|_| self.lock(timeout)).transpose()?;
        // SAFETY: the host's launch vouches for the addresses, and the store drops `previous`.
        slot.store(unsafe { Twin::build(self, args, previous) }?.as_ptr(), Release);
        self.slots_used.fetch_max(args.id.slot() + 1, Release);
        Ok(())
    }

    pub fn close_thread(&self, id: ThreadId, _lock: &SpinMutexGuard<()>) {
        if let (Ok(_), Some(slot)) = (self.twin(id), self.threads.get(id.slot())) {
            slot.store(ptr::null_mut(), Release);
        }
    }

    #[inline(always)]
    fn channel_slot(&self, peer: u32, lane: u32) -> Option<*mut ChannelSlot> {
        let slots = (self.memory + layout::CHANNELS) as *mut ChannelSlot;
        (peer < self.ranks && lane < LANES)
            .then(|| slots.wrapping_add(peer as usize * LANES as usize + lane as usize))
    }

    #[inline(always)]
    pub fn channel(&self, peer: u32, lane: u32) -> Option<&ChannelEnd> {
        self.channels(lane)(peer)
    }

    /// Finds the channel to a peer without reading the context again, which a loop would.
    #[inline(always)]
    pub fn channels<'a>(&'a self, lane: u32) -> impl Fn(u32) -> Option<&'a ChannelEnd> + Copy {
        let (first, ranks) = (self.channel_slot(0, lane), self.ranks);
        move |peer| {
            let first = first.filter(|_| peer < ranks)?;
            // SAFETY: each rank has a slot for each lane. `create` cleared its flag, and the end is
            // written once, before the flag is set.
            unsafe {
                let slot = first.add(peer as usize * LANES as usize);
                (*slot).connected.load(Acquire).then(|| (*slot).end.assume_init_ref())
            }
        }
    }

    pub fn add_channel(&self, lane: u32, end: ChannelEnd) -> Result {
        let free =
            self.channel_slot(end.peer, lane).filter(|_| self.channel(end.peer, lane).is_none());
        let slot = free.ok_or(Fault::BadArgument { index: 1, value: end.peer.into() })?;
        // SAFETY: nobody reads an unconnected end, and control launches run one at a time.
        unsafe {
            (&raw mut (*slot).end).write(MaybeUninit::new(end));
            (*slot).connected.store(true, Release);
        }
        Ok(())
    }
}
