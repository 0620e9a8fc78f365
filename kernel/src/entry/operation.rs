//! From the scheduler's call of an entry point to a kernel function.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::layout;
use aicpu_shared::launch::Args;

use super::communicator::{Communicator, FAILED, SUCCESS, UNREADABLE};
use crate::launch::join::with_threads_joined;
use crate::queue::batch::Hosting;
use crate::queue::health::Health;
use crate::raw::block::Block;
use crate::raw::{label, worker};
use crate::{Fault, Generation, Launch, Result};

type Kernel<'k> = &'k dyn Fn(&Launch) -> Result;

/// Runs one built-in operator.
///
/// # Safety
/// `block` is a launch block whose addresses stay live until the operation's tasks have run.
#[inline(always)]
pub unsafe fn run_builtin<A: Args>(block: *const u8, op: impl Fn(&Launch, &A) -> Result) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { run(block, &move |launch| op(launch, &launch.batch.block.args()?), false) }
}

/// Runs a user's kernel function, and turns its panic into a fault.
///
/// # Safety
/// As for [`run_builtin`].
#[cfg(feature = "catch-panics")]
pub unsafe fn run_user(block: *const u8, kernel: fn(&Launch) -> Result) -> u32 {
    let catching = |launch: &Launch| {
        launch.name(launch.scratch().unwrap_or(crate::Local::EMPTY), "scratch");
        // The communicator fails at once, since the panic may have to wait for other launches.
        let fail = || _ = launch.context.health.fail(Fault::Panic {}, None);
        crate::raw::panic::catch(|| kernel(launch), &fail)?.unwrap_or(Err(Fault::Panic {}))
    };
    // SAFETY: the caller's promise.
    unsafe { run(block, &catching, true) }
}

/// Not generic, so that one copy serves every entry point.
#[inline(never)]
unsafe fn run(block: *const u8, kernel: Kernel, is_users: bool) -> u32 {
    // SAFETY: the promise of the public function's caller.
    let Some((comm, block)) = (unsafe { Communicator::of_block(block) }) else { return UNREADABLE };
    worker::with_log(&comm.log, || run_locked(comm, block, kernel, is_users))
}

/// Takes the communicator's lock and runs `kernel`. A fault discards the unpublished entries.
#[inline(always)]
fn run_locked(comm: &Communicator, block: Block, kernel: Kernel, is_users: bool) -> u32 {
    let health = &comm.context.health;
    let _lock = match health.lock(block.queue_timeout()) {
        Ok(lock) => lock,
        Err(fault) => return stop(health, fault),
    };
    health.started.store(block.header().sequence, Relaxed);
    comm.wait_timeout.store(block.header().notify_timeout, Relaxed);
    comm.context.has_run_user_kernel.update(|earlier| earlier | is_users);
    let Some(main) = comm.context.threads.at(0).filter(|main| main.has_queue()) else {
        return run_hosted(comm, block, kernel)
            .map_or_else(|fault| stop(health, fault), |()| SUCCESS);
    };
    let launch = Launch::new(&comm.context, block, main);
    let queued = run_after_go(&launch, kernel).and_then(|()| {
        let done = comm.context.done.0;
        launch.main().0.push::<2>(move |encoder| encoder.record(done))?;
        launch.batch.flush()
    });
    let Err(fault) = queued else { return SUCCESS };
    launch.batch.discard();
    stop(health, fault)
}

/// Runs `kernel` on HCCL's threads, inside one of its batches.
#[cold]
#[inline(never)]
fn run_hosted(comm: &Communicator, block: Block, kernel: Kernel) -> Result {
    let context = &comm.context;
    let main = context.threads.at(0).and_then(|main| Some((main, main.hosted()?)));
    let (main, handle) = main.ok_or(Fault::NoSuchThread { handle: 0 })?;
    // SAFETY: the main thread is hosted, and so the communicator is.
    let stream = unsafe { block.stream_handle() }?;
    let hosting = Hosting {
        threads: &context.threads,
        one: context.places.slice(0, 4)?,
        drained: comm.log.memory.slice(layout::DRAINED, 4)?,
    };
    // After a failure HCCL's communicator may be gone, so it is not touched.
    context.health.ensure_running()?;
    let mut launch = Launch::new(context, block, main);
    launch.batch.hosting = Some(&hosting);
    let queued = handle.in_batch(context.hccl_name, || {
        if context.generation == Generation::A5 {
            handle.describe(context.hccl_name, stream, context.done.0)?;
        }
        run_after_go(&launch, kernel).and_then(|()| handle.record(stream, context.done.0))
    });
    // The end of HCCL's batch has launched the threads, so this only takes them off the list.
    launch.batch.discard();
    queued
}

/// Queues the wait for the host stream's `go`, and then the tasks of `kernel`.
#[inline(always)]
fn run_after_go(launch: &Launch, kernel: Kernel) -> Result {
    let (context, main) = (launch.context, launch.main().0);
    if label::is_wanted() {
        label_buffers(launch);
    }
    context.health.ensure_running()?;
    launch.batch.written.start_with(main.thread);
    main.thread.ring.open_fast_path();
    main.wait(context.go)?;
    // The built-in operators join their threads themselves, which is enough until a user's kernel
    // may have left one of their notifies set.
    if context.has_run_user_kernel.get() {
        with_threads_joined(launch, kernel)
    } else {
        kernel(launch)
    }?;
    // A kernel that ignored a failure of its queues must not appear to have succeeded.
    context.health.ensure_running()
}

/// Names each buffer by its index, until the kernel gives it a better name.
#[cold]
fn label_buffers(launch: &Launch) {
    for (index, buffer) in (0..).zip(launch.batch.block.locals()) {
        launch.label(buffer, ("buffer {}", ""), index);
    }
}

/// Ends an operation that returned a fault. Suspending is not a failure; anything else is.
#[cold]
fn stop(health: &Health, fault: Fault) -> u32 {
    if let Fault::Suspended {} = fault {
        health.suspend();
        return SUCCESS;
    }
    crate::defmt::error!("operation {=u64} stopped", health.started.load(Relaxed));
    health.fail(fault, None);
    FAILED
}
