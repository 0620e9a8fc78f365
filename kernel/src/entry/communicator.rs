//! A communicator's state in device memory: creating it, and finding it from a launch block.

use core::sync::atomic::AtomicU32;

use aicpu_shared::control::{Init, layout};
use aicpu_shared::hosted;
use aicpu_shared::launch::{Range, Stamp, hash};
use spin::mutex::SpinMutex;

use super::revocable_lock::RevocableLock;
use crate::launch::cache::TaskCache;
use crate::launch::context::Context;
use crate::queue::health::Health;
use crate::raw::arena::Arena;
use crate::raw::block::Block;
use crate::raw::driver::LocalDevice;
use crate::raw::log::Log;
use crate::raw::primitives;
use crate::raw::thread_state::ThreadState;
use crate::raw::thread_table::ThreadTable;
use crate::transport::channel::PeerChannels;
use crate::{Fault, Generation, Local, NotifyId, Result};

// What an entry point returns. The scheduler gives 101, 201, 301, 501-505 and 1000-1099 meanings
// of their own.
pub const SUCCESS: u32 = 0;
/// The fault is in the communicator's status.
pub const FAILED: u32 = 1;
/// The launch block names no communicator that a fault could be stored in.
pub const UNREADABLE: u32 = 2;

/// Everything that the kernel keeps for one communicator.
#[repr(C)]
pub struct Communicator {
    stamp: Stamp,
    pub context: Context,
    pub device: LocalDevice,
    /// The notify timeout of the last operation to start. Polls apply it to MC2 and count waits.
    pub wait_timeout: AtomicU32,
    pub log: Log,
    pub c_lock: RevocableLock,
}
const _: () = assert!(size_of::<Communicator>() as u64 <= layout::CHANNELS - layout::STATE);

impl Communicator {
    /// `libccl_kernel` uses thread states that another library built, so their size counts too.
    const STAMP: Stamp =
        Stamp::new(hash(b"communicator") ^ size_of::<ThreadState>() as u64, size_of::<Self>());

    /// Checks `init`, and writes a new state to `memory`.
    ///
    /// # Safety
    /// `memory` has [`layout::context_bytes`] for `init.ranks`, and nothing else uses it. The
    /// ranges in `init` are live for as long as the state.
    pub unsafe fn create<'a>(memory: u64, init: &Init) -> Result<&'a Self> {
        let bad = |index, value: u32| Fault::BadArgument { index, value: value.into() };
        let generation = Generation::from_code(init.generation).ok_or(bad(0, init.generation))?;
        if init.rank >= init.ranks {
            return Err(bad(2, init.rank));
        }
        if !init.ranks.is_multiple_of(init.team.max(1)) {
            return Err(bad(8, init.team));
        }
        let device = LocalDevice::from_physical(init.physical_id)?;
        let (go, done) = if init.hccl_name.len == 0 {
            let go = NotifyId::open(&init.go, generation, true)?;
            (go, NotifyId::open(&init.done, generation, false)?)
        } else {
            primitives::require_all()?;
            (NotifyId::hosted(0, hosted::GO), NotifyId(hosted::DONE))
        };
        let (state, ranks) = ((memory + layout::STATE) as *mut Self, init.ranks as usize);
        let table = (memory + layout::CHANNELS) as *mut PeerChannels;
        // SAFETY: the caller's memory has room for the state and for the channel table, in which
        // zeros mean that nothing is connected. The table and the ranges live as long as the state.
        unsafe {
            table.write_bytes(0, ranks);
            state.write(Self {
                stamp: Self::STAMP,
                context: Context {
                    health: Health::default(),
                    config: *init,
                    generation,
                    inbox: Local::from_raw(init.inbox),
                    outbox: Local::from_raw(init.outbox),
                    places: Local::from_raw(init.places),
                    hccl_name: Local::from_raw(init.hccl_name),
                    has_run_user_kernel: false.into(),
                    go,
                    done,
                    channels: core::slice::from_raw_parts(table, ranks),
                    threads: ThreadTable::new(),
                    cache: TaskCache::new(Arena::new(Local::from_raw(init.task_cache))),
                },
                device,
                wait_timeout: AtomicU32::new(0),
                log: Log { memory: Self::host_readable(memory), written: SpinMutex::new(0) },
                c_lock: RevocableLock::new(),
            });
            Ok(&*state)
        }
    }

    /// The part of a communicator's `memory` that the host reads.
    ///
    /// # Safety
    /// As for [`create`](Self::create).
    pub unsafe fn host_readable(memory: u64) -> Local<'static> {
        // SAFETY: the caller's promise.
        unsafe { Local::from_raw(Range { address: memory, len: layout::STATE }) }
    }

    /// Reads a launch block, and finds the communicator that it names. It returns `None` unless
    /// both have this kernel's layout.
    ///
    /// # Safety
    /// `block` is a launch block from the host, whose addresses are live for `'a`.
    #[inline(always)]
    pub unsafe fn of_block<'a>(block: *const u8) -> Option<(&'a Self, Block<'a>)> {
        // SAFETY: the caller's promise. The stamp comes first, and only `create` writes it.
        unsafe {
            let block = Block::at(block).filter(|block| block.header().context != 0)?;
            let state = block.header().context.wrapping_add(layout::STATE) as *const Self;
            (state.cast::<Stamp>().read() == Self::STAMP).then(|| (&*state, block))
        }
    }
}
