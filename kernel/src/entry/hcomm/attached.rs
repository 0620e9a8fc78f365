//! The table of this device's communicators that C kernels can use. A handle carries its index.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use aicpu_shared::hcomm::{Attach, Detach, MAX_COMMUNICATORS, OpenWindows, Window};
use aicpu_shared::launch::{Args, Range};

use crate::entry::communicator::{Communicator, SUCCESS, UNREADABLE};
use crate::entry::revocable_lock::RevocableLock;
use crate::raw::block::Block;
use crate::{Local, Remote, Timeout};

/// Kept apart from the details, so that a handle's top byte indexes it in one instruction.
static TABLE: [AtomicPtr<Communicator>; MAX_COMMUNICATORS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];
/// Each communicator's lock. An index that is not in use has [`NEVER_HELD`], so that a fast path
/// needs no check for null.
static LOCKS: [AtomicPtr<RevocableLock>; MAX_COMMUNICATORS] =
    [const { AtomicPtr::new(&raw mut NEVER_HELD) }; _];
/// Nothing grants its lease, so nothing touches its cells.
static mut NEVER_HELD: RevocableLock = RevocableLock::new();
// SAFETY: the fields are atomic integers, for which zeros are valid.
static DETAILS: [Details; MAX_COMMUNICATORS] = unsafe { core::mem::zeroed() };

/// What the host said of a communicator when it attached it.
pub(super) struct Details {
    name: AtomicU64,
    pub serial: AtomicU64,
    notify_timeout: AtomicU32,
    queue_timeout: AtomicU32,
    /// The address of the newest [`Window`], or 0.
    windows: AtomicU64,
}

#[inline(always)]
pub(super) fn communicator(index: u8) -> Option<&'static Communicator> {
    // SAFETY: the host detaches a communicator before it frees its memory.
    unsafe { TABLE[usize::from(index)].load(Acquire).as_ref() }
}

/// The lock of a communicator, or one that nobody holds.
#[inline(always)]
pub(super) fn lock(index: u8) -> &'static RevocableLock {
    // SAFETY: as for `communicator`.
    unsafe { &*LOCKS[usize::from(index)].load(Acquire) }
}

#[inline(always)]
pub(super) fn details(index: u8) -> &'static Details {
    &DETAILS[usize::from(index)]
}

impl Details {
    pub fn notify_timeout(&self) -> Timeout {
        Timeout::from_wire(self.notify_timeout.load(Relaxed))
    }

    pub fn queue_timeout(&self) -> Timeout {
        Timeout::from_wire(self.queue_timeout.load(Relaxed))
    }

    /// The ranges of memory that `peer` has registered for a port, each with its token id.
    pub fn windows(&self, peer: u32, port: u32) -> impl Iterator<Item = (Remote<'static>, u32)> {
        // The host writes the list, so the AICPU's cache may hold stale lines of it.
        let at = |address: u64| -> Option<Window> {
            let len = if address == 0 { 0 } else { size_of::<Window>() as u64 };
            // SAFETY: the host writes a window before it opens it, and keeps it until it has detached.
            unsafe { Local::from_raw(Range { address, len }) }.peek(0).ok()
        };
        core::iter::successors(at(self.windows.load(Acquire)), move |window| at(window.earlier))
            .filter(move |window| (window.peer, window.port) == (peer, port))
            .filter_map(move |window| {
                // SAFETY: the host also keeps the peer's memory within reach until then.
                Some((
                    unsafe { Remote::from_raw(window.range, peer) }.ok()?,
                    window.token_id as u32,
                ))
            })
    }
}

/// The index of the communicator whose name has this hash.
pub(super) fn named(name: u64) -> Option<u8> {
    DETAILS.iter().position(|details| details.name.load(Relaxed) == name).map(|index| index as u8)
}

/// Runs `handler` on a launch block, and returns the entry point's code.
unsafe fn run<A: Args>(
    block: *const u8,
    handler: fn(&Communicator, Block, A) -> Option<()>,
) -> u32 {
    // SAFETY: only the scheduler calls the entry points, with a block from the host.
    let Some((comm, block)) = (unsafe { Communicator::of_block(block) }) else { return UNREADABLE };
    block.args().ok().and_then(|args| handler(comm, block, args)).map_or(UNREADABLE, |()| SUCCESS)
}

/// See [`Attach`].
#[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
pub unsafe extern "C" fn aicpu_attach(block: *const u8) -> u32 {
    fn attach(comm: &Communicator, block: Block, args: Attach) -> Option<()> {
        let own_lock = ptr::from_ref(&comm.c_lock).cast_mut();
        let (answer, comm) = (block.local(0).ok()?, ptr::from_ref(comm).cast_mut());
        let claim = |slot: &AtomicPtr<Communicator>| {
            slot.compare_exchange(ptr::null_mut(), comm, Release, Relaxed).is_ok()
        };
        let index = TABLE.iter().position(claim).unwrap_or(MAX_COMMUNICATORS);
        if let Some((new, lock)) = DETAILS.get(index).zip(LOCKS.get(index)) {
            lock.store(own_lock, Release);
            // A process that was killed leaves the names of its communicators behind.
            named(args.name).inspect(|&earlier| details(earlier).name.store(0, Relaxed));
            new.name.store(args.name, Relaxed);
            new.serial.store(args.serial, Relaxed);
            new.windows.store(0, Relaxed);
            new.notify_timeout.store(block.header().notify_timeout, Relaxed);
            new.queue_timeout.store(block.header().queue_timeout, Relaxed);
        }
        answer.store(0, index as u64).ok()
    }
    // SAFETY: the scheduler passes a block from the host.
    unsafe { run(block, attach) }
}

/// See [`Detach`].
#[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
pub unsafe extern "C" fn aicpu_detach(block: *const u8) -> u32 {
    fn detach(_: &Communicator, _: Block, args: Detach) -> Option<()> {
        DETAILS.get(args.comm_index as usize)?.name.store(0, Relaxed);
        LOCKS.get(args.comm_index as usize)?.store(&raw mut NEVER_HELD, Release);
        TABLE.get(args.comm_index as usize).map(|slot| slot.store(ptr::null_mut(), Release))
    }
    // SAFETY: the scheduler passes a block from the host.
    unsafe { run(block, detach) }
}

/// See [`OpenWindows`].
#[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
pub unsafe extern "C" fn aicpu_open_windows(block: *const u8) -> u32 {
    fn open(_: &Communicator, _: Block, args: OpenWindows) -> Option<()> {
        DETAILS
            .get(args.comm_index as usize)
            .map(|details| details.windows.store(args.newest, Release))
    }
    // SAFETY: the scheduler passes a block from the host.
    unsafe { run(block, open) }
}
