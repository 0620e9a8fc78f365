//! From the scheduler's call to a kernel function, and the macros that export one.

use aicpu_shared::FaultRecord;
use aicpu_shared::control::{Init, layout};
use aicpu_shared::launch::{Args, Range};
use aicpu_shared::status::Status;
use zerocopy::FromZeros;

use super::block::Block;
use super::context::Context;
use super::{log, slot};
use crate::control::Control;
use crate::{Fault, Launch, Local, Result};

// The scheduler gives 101, 201, 301, 501-505 and 1000-1099 meanings of their own.
pub(super) const SUCCESS: u32 = 0;
/// The fault is in the communicator's status.
const FAILED: u32 = 1;
/// The block names no communicator that a fault could be left in.
pub(super) const UNREADABLE: u32 = 2;

/// Runs one operation.
///
/// # Safety
/// `block` is a launch block whose addresses stay live until the operation's tasks have run.
#[inline(always)]
pub unsafe fn operate<A: Args>(block: *const u8, kernel: impl Fn(&Launch, &A) -> Result) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { operate_erased(block, &|launch| kernel(launch, &launch.block.args()?)) }
}

/// Runs one operation of a user's, whose panic becomes a fault.
///
/// # Safety
/// As for [`operate`].
#[cfg(feature = "catch-panics")]
pub unsafe fn operate_guarded(block: *const u8, kernel: fn(&Launch) -> Result) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { operate_erased(block, &|launch| super::panic::guarded(launch, kernel)) }
}

/// One copy serves every entry point.
#[inline(never)]
unsafe fn operate_erased(block: *const u8, kernel: &dyn Fn(&Launch) -> Result) -> u32 {
    // SAFETY: the promise of `operate`'s caller.
    let Some((block, context)) = (unsafe { open(block) }) else { return UNREADABLE };
    slot::scope(
        context,
        || if Launch::run(context, block, kernel).is_ok() { SUCCESS } else { FAILED },
    )
}

#[inline(always)]
pub(super) unsafe fn open<'a>(block: *const u8) -> Option<(Block<'a>, &'a Context)> {
    // SAFETY: every caller has a launch block whose addresses are live.
    unsafe {
        let block = Block::at(block)?;
        let context = Context::at(block.header.context)?;
        Some((block, context))
    }
}

/// Runs a control entry point and leaves its answer in the status.
///
/// # Safety
/// `block` is a launch block with live addresses, and no other control launch is running.
pub unsafe fn control<A: Args>(block: *const u8, handler: fn(&Control, &A) -> Result) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { control_erased(block, &|control| handler(control, &control.block.args()?)) }
}

#[inline(never)]
unsafe fn control_erased(block: *const u8, handler: &dyn Fn(&Control) -> Result) -> u32 {
    // SAFETY: the promise of `control`'s caller.
    let Some((block, context)) = (unsafe { open(block) }) else { return UNREADABLE };
    let result = slot::scope(context, || handler(&Control { context, block }));
    answer(context.shared_memory(), Some(context), result)
}

/// Creates a communicator's state.
///
/// # Safety
/// As for [`control`], and no operation is running either.
pub unsafe fn init(block: *const u8) -> u32 {
    // SAFETY: the caller's promise.
    let Some(block) = (unsafe { Block::at(block) }).filter(|block| block.header.context != 0)
    else {
        return UNREADABLE;
    };
    let memory = block.header.context;
    // SAFETY: the host sized the memory for these arguments.
    let created = block.args::<Init>().and_then(|init| unsafe { Context::create(memory, &init) });
    if let Ok(context) = created {
        log::publish_cursor(context, 0);
        slot::scope(context, || {
            defmt::info!("rank {=u32} of {=u32} is ready", context.rank, context.ranks)
        });
    }
    answer(
        Local::new(Range { address: memory, len: layout::STATE }),
        created.ok(),
        created.map(drop),
    )
}

#[inline(never)]
fn answer(memory: Local, context: Option<&Context>, result: Result) -> u32 {
    let status = Status {
        stamp: Status::STAMP,
        refusal: result.err().map_or(FaultRecord::NONE, FaultRecord::from),
        started: context
            .map_or(0, |context| context.started.load(core::sync::atomic::Ordering::Relaxed)),
        suspended: context
            .is_some_and(|context| context.ensure_running() == Err(Fault::Suspended {}))
            .into(),
        failure: context.and_then(Context::failure).unwrap_or(FromZeros::new_zeroed()),
    };
    if memory.store(layout::STATUS, status).is_ok() { SUCCESS } else { UNREADABLE }
}

/// Compares two names at compile time.
pub const fn same_name(a: &str, b: &str) -> bool {
    aicpu_shared::launch::hash(a.as_bytes()) == aicpu_shared::launch::hash(b.as_bytes())
}

/// Keeps items only in a kernel library. A host program that depends on a kernel crate, for its
/// argument types, has no driver to link them to.
#[doc(hidden)]
#[macro_export]
#[cfg(feature = "catch-panics")]
macro_rules! when_linked {
    ($($items:tt)*) => { $($items)* };
}

#[doc(hidden)]
#[macro_export]
#[cfg(not(feature = "catch-panics"))]
macro_rules! when_linked {
    ($($items:tt)*) => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! export {
    ($name:ident, $args:ty, $run:expr $(, $function:path)?) => {
        const _: () = {
            assert!($crate::macro_support::same_name(stringify!($name), <$args as $crate::macro_support::shared::launch::Args>::ENTRY));
            #[allow(unsafe_code)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name(block: *const u8) -> u32 {
                // SAFETY: only the scheduler calls this, with a block from the host.
                unsafe { $run(block $(, $function)?) }
            }
        };
    };
}

/// Makes a crate a whole kernel library: the built-in entry points, the logger and the panic
/// handler. `aicpu-linker` calls this, so a kernel crate does not.
#[doc(hidden)]
#[macro_export]
macro_rules! library {
    () => {
        const _: () = {
            use $crate::macro_support::shared::{control::*, operator::*};
            use $crate::macro_support::{self as support, defmt};
            use $crate::ops;

            $crate::export!(aicpu_init, Init, support::init);
            $crate::export!(
                aicpu_open_thread,
                OpenThread,
                support::control::<OpenThread>,
                support::open_thread
            );
            $crate::export!(
                aicpu_close_threads,
                CloseThreads,
                support::control::<CloseThreads>,
                support::close_threads
            );
            $crate::export!(aicpu_connect, Connect, support::control::<Connect>, support::connect);
            $crate::export!(aicpu_poll, Poll, support::control::<Poll>, support::poll);
            $crate::export!(aicpu_inspect, Inspect, support::control::<Inspect>, support::inspect);
            $crate::export!(aicpu_abort, Abort, support::control::<Abort>, support::abort);
            $crate::export!(
                aicpu_send_recv,
                SendRecv,
                support::operate::<SendRecv>,
                ops::send_recv_entry
            );
            $crate::export!(aicpu_group, Group, support::operate::<Group>, ops::group_entry);
            $crate::export!(
                aicpu_mc2_all_to_all,
                Mc2AllToAll,
                support::operate::<Mc2AllToAll>,
                ops::mc2_all_to_all_entry
            );
            $crate::export!(
                aicpu_mc2_turn,
                Mc2Turn,
                support::operate::<Mc2Turn>,
                ops::mc2_turn_entry
            );
            $crate::export!(
                aicpu_collective,
                CollectiveArgs,
                support::operate::<CollectiveArgs>,
                ops::collective_entry
            );
            $crate::export!(aicpu_probe, Probe, support::operate::<Probe>, ops::probe_entry);
            $crate::logger!();

            #[panic_handler]
            fn panic(info: &core::panic::PanicInfo) -> ! {
                support::handle_panic(info)
            }
        };
    };
}

/// Makes a crate `libccl_kernel`, whose exports come with the feature `hcomm`.
#[doc(hidden)]
#[macro_export]
macro_rules! hcomm_library {
    () => {
        const _: () = {
            use $crate::macro_support::{defmt, handle_panic};
            $crate::logger!();

            #[panic_handler]
            fn panic(info: &core::panic::PanicInfo) -> ! {
                handle_panic(info)
            }
        };
    };
}

/// Nothing defines the symbol that this calls, so a panic that survives optimisation fails the
/// link check.
#[cfg(not(feature = "catch-panics"))]
#[inline(always)]
pub fn handle_panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}

#[doc(hidden)]
#[macro_export]
macro_rules! logger {
    () => {
        #[defmt::global_logger]
        struct Logger;

        // SAFETY: each worker has a frame of its own, so frames never interleave.
        unsafe impl defmt::Logger for Logger {
            fn acquire() {
                $crate::macro_support::log::begin();
            }
            unsafe fn write(bytes: &[u8]) {
                $crate::macro_support::log::write(bytes);
            }
            unsafe fn release() {
                $crate::macro_support::log::end();
            }
            unsafe fn flush() {}
        }
    };
}
