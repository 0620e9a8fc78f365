//! The `Hcomm*` primitives of HCCL's device library, through which the hosted transport queues its
//! tasks.
//!
//! They are weak imports, so that one kernel library serves both transports, and loads on a device
//! that has no HCCL. Handles come only from the host's descriptors, which are trusted as its
//! addresses are.

use core::ffi::CStr;
use core::num::NonZeroU64;

use aicpu_shared::hosted::Call;

use crate::{Fault, Local, Result};

/// The tag of the one batch that an operation keeps open.
const TAG: &CStr = c"aicpu_rs";

/// `HcclDfxOpInfo`, with only the fields that we set.
#[repr(C)]
struct OpInfo {
    before: [u64; 45],
    stream: u64,
    done: u32,
    after: [u32; 33],
}
const _: () = assert!(size_of::<OpInfo>() == 504);

/// The imports, in the order of [`Call`]. An entry is null if the device lacks it.
#[repr(C)]
struct Imports {
    acquire: extern "C" fn(name: u64) -> i32,
    release: extern "C" fn(name: u64) -> i32,
    batch_start: extern "C" fn(*const u8) -> i32,
    batch_end: extern "C" fn(*const u8) -> i32,
    copy: extern "C" fn(ThreadHandle, u64, u64, u64) -> i32,
    reduce: extern "C" fn(ThreadHandle, u64, u64, u64, u32, u32) -> i32,
    record: extern "C" fn(ThreadHandle, u64, u32) -> i32,
    wait: extern "C" fn(ThreadHandle, u32, u32) -> i32,
    record_peer: extern "C" fn(ThreadHandle, u64, u32) -> i32,
    wait_peer: extern "C" fn(ThreadHandle, u64, u32, u32) -> i32,
    write: extern "C" fn(ThreadHandle, u64, u64, u64, u64) -> i32,
    read: extern "C" fn(ThreadHandle, u64, u64, u64, u64) -> i32,
    write_reduce: extern "C" fn(ThreadHandle, u64, u64, u64, u64, u32, u32) -> i32,
    read_reduce: extern "C" fn(ThreadHandle, u64, u64, u64, u64, u32, u32) -> i32,
    fence: extern "C" fn(ThreadHandle, u64) -> i32,
    drain: Option<extern "C" fn(ThreadHandle, u64) -> i32>,
    describe: Option<extern "C" fn(name: u64, &mut OpInfo) -> i32>,
}
const COUNT: usize = Call::NAMES.len();
const _: () = assert!(size_of::<Imports>() == size_of::<[usize; COUNT]>());

// Stable Rust has no weak imports, but the assembler can fill a table with them.
#[cfg(all(feature = "linked", not(feature = "hcomm")))]
core::arch::global_asm!(
    ".pushsection .data.rel.ro.primitive_imports, \"aw\"",
    ".balign 8",
    ".globl primitive_imports",
    ".hidden primitive_imports",
    "primitive_imports:",
    ".irp name, AcquireComm, ReleaseComm, BatchModeStart, BatchModeEnd, LocalCopyOnThread, LocalReduceOnThread, ThreadNotifyRecordOnThread, ThreadNotifyWaitOnThread, ChannelNotifyRecordOnThread, ChannelNotifyWaitOnThread, WriteOnThread, ReadOnThread, WriteReduceOnThread, ReadReduceOnThread, ChannelFenceOnThread, ChannelDrainOnThread",
    ".weak Hcomm\\name",
    ".quad Hcomm\\name",
    ".endr",
    ".weak HcclDfxRegOpInfoByCommId",
    ".quad HcclDfxRegOpInfoByCommId",
    ".popsection",
);

#[cfg(all(feature = "linked", not(feature = "hcomm")))]
unsafe extern "C" {
    #[link_name = "primitive_imports"]
    safe static ADDRESSES: [usize; COUNT];
}

/// Whether this build can be hosted. `libccl_kernel` defines the primitives instead of calling them.
pub const CAN_BE_HOSTED: bool = cfg!(all(feature = "linked", not(feature = "hcomm")));

#[cfg(not(all(feature = "linked", not(feature = "hcomm"))))]
static ADDRESSES: [usize; COUNT] = [0; _];

/// Refuses a device on which a primitive is missing. The last two are optional.
pub fn require_all() -> Result {
    let missing = ADDRESSES.iter().take(Call::Drain as usize).position(|&address| address == 0);
    missing.map_or(Ok(()), |call| Err(Fault::NoPrimitive { call: call as u64 }))
}

#[inline(always)]
fn checked(call: Call, code: i32) -> Result {
    if code == 0 {
        return Ok(());
    }
    Err(Fault::Primitive { call: call as u64, code: u64::from(code as u32) })
}

/// The operands of a copy or a reduction, as the primitives take them.
#[derive(Clone, Copy)]
pub struct Operands {
    pub to: u64,
    pub from: u64,
    /// The number of bytes, or of elements for a reduction.
    pub amount: u64,
    /// The data type and the operator of a reduction.
    pub reduce: Option<(u32, u32)>,
}

/// One of HCCL's threads. That one exists shows that the device has the primitives.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ThreadHandle(NonZeroU64);

impl ThreadHandle {
    /// Returns `None` for 0.
    ///
    /// # Safety
    /// Any other `handle` is that of a thread which HCCL has on this device.
    pub(super) unsafe fn new(handle: u64) -> Result<Option<Self>> {
        NonZeroU64::new(handle).map(|handle| require_all().map(|()| Self(handle))).transpose()
    }

    #[inline(always)]
    fn imports(self) -> &'static Imports {
        // SAFETY: `new` has checked the entries, whose types are those of HCCL's header.
        unsafe { &*(&raw const ADDRESSES).cast() }
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }

    /// Runs `queue` with the communicator called `name` acquired, inside a batch. Whatever `queue`
    /// returns, its tasks are launched and the communicator is released: HCCL cannot take tasks
    /// back, and the next kernel would wait for the communicator without a limit.
    pub fn in_batch(self, name: Local, queue: impl FnOnce() -> Result) -> Result {
        let imports = self.imports();
        checked(Call::Acquire, (imports.acquire)(name.address()))?;
        let queued = self.start_batch().and_then(|()| queue().and(self.end_batch()));
        queued.and(checked(Call::Release, (imports.release)(name.address())))
    }

    /// Tells an A5's HCCL which notify of `stream` to fail if a task of this operation fails.
    pub fn describe(self, name: Local, stream: u64, done: u32) -> Result {
        let Some(describe) = self.imports().describe else { return Ok(()) };
        let mut info = OpInfo { before: [0; _], stream, done, after: [0; _] };
        checked(Call::Describe, describe(name.address(), &mut info))
    }

    fn start_batch(self) -> Result {
        checked(Call::BatchStart, (self.imports().batch_start)(TAG.as_ptr().cast()))
    }

    fn end_batch(self) -> Result {
        checked(Call::BatchEnd, (self.imports().batch_end)(TAG.as_ptr().cast()))
    }

    /// Launches the tasks that are queued on all threads, and goes on with the batch.
    #[inline(never)]
    pub fn launch_all(self) -> Result {
        self.end_batch().and_then(|()| self.start_batch())
    }

    #[inline(always)]
    pub fn copy(self, Operands { to, from, amount, reduce }: Operands) -> Result {
        match reduce {
            None => checked(Call::Copy, (self.imports().copy)(self, to, from, amount)),
            Some((data_type, op)) => checked(
                Call::Reduce,
                (self.imports().reduce)(self, to, from, amount, data_type, op),
            ),
        }
    }

    /// Writes to the peer of `channel`, or reads from it.
    #[inline(always)]
    pub fn transfer(self, channel: u64, is_write: bool, operands: Operands) -> Result {
        let (Operands { to, from, amount, reduce }, imports) = (operands, self.imports());
        let Some((data_type, op)) = reduce else {
            let (call, copy) =
                if is_write { (Call::Write, imports.write) } else { (Call::Read, imports.read) };
            return checked(call, copy(self, channel, to, from, amount));
        };
        let (call, reduce) = match is_write {
            true => (Call::WriteReduce, imports.write_reduce),
            false => (Call::ReadReduce, imports.read_reduce),
        };
        checked(call, reduce(self, channel, to, from, amount, data_type, op))
    }

    /// Records a notify of the thread whose handle is `target`.
    #[inline(always)]
    pub fn record(self, target: u64, index: u32) -> Result {
        checked(Call::Record, (self.imports().record)(self, target, index))
    }

    #[inline(always)]
    pub fn wait(self, index: u32, seconds: u32) -> Result {
        checked(Call::Wait, (self.imports().wait)(self, index, seconds))
    }

    #[inline(always)]
    pub fn record_peer(self, channel: u64, index: u32) -> Result {
        checked(Call::RecordPeer, (self.imports().record_peer)(self, channel, index))
    }

    #[inline(always)]
    pub fn wait_peer(self, channel: u64, index: u32, seconds: u32) -> Result {
        checked(Call::WaitPeer, (self.imports().wait_peer)(self, channel, index, seconds))
    }

    pub fn fence(self, channel: u64) -> Result {
        checked(Call::Fence, (self.imports().fence)(self, channel))
    }

    pub fn drain(self, channel: u64) -> Result {
        let drain = self.imports().drain.ok_or(Fault::NoPrimitive { call: Call::Drain as u64 })?;
        checked(Call::Drain, drain(self, channel))
    }
}
