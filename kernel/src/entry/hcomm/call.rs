//! Turns a C kernel's handle into a thread of a locked communicator, and a fault into a code.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::hcomm::Handle;
use aicpu_shared::sqe::Sqe;

use super::attached;
use super::code::Code;
use super::settings::Settings;
use crate::entry::communicator::Communicator;
use crate::entry::revocable_lock::Call;
use crate::queue::health::Health;
use crate::raw::thread_state::ThreadState;
use crate::raw::thread_table::ThreadTable;
use crate::{Fault, Launch, LaunchMode, Result, Tag, Thread};

/// Writes the entry that `build` returns, if a batch is open and the ring has room. In every other
/// case it changes nothing and runs `slow_path`. It calls no function before that, so the common
/// case saves no registers.
#[inline(always)]
pub fn try_fast_path<const WORDS: usize>(
    handle: Handle,
    build: impl FnOnce(Call, &ThreadTable, &ThreadState) -> Option<Sqe>,
    slow_path: impl FnOnce() -> Code,
) -> Code {
    #[cold]
    #[inline(never)]
    fn out_of_line(slow_path: impl FnOnce() -> Code) -> Code {
        slow_path()
    }
    if let Some(comm) = attached::communicator(handle.comm_index())
        && let Some(call) = comm.c_lock.next_in_batch()
    {
        if let Ok(thread) = comm.context.threads.get(handle.thread())
            && !thread.needs_bookkeeping.get()
            && let Some(entry) = build(call, &comm.context.threads, thread)
            && thread.ring.push::<WORDS, _>(|| Err(()), || entry).is_ok()
        {
            call.leave_in_batch();
            return Code::Success;
        }
        call.leave_in_batch();
    }
    out_of_line(slow_path)
}

/// Runs `queue` on the thread that `handle` names.
#[inline(always)]
pub fn on_thread(
    handle: Handle,
    queue: impl FnOnce(Call, Thread<'static, 'static>) -> Result,
) -> Code {
    let Some(comm) = attached::communicator(handle.comm_index()) else {
        return stale(handle).into();
    };
    match comm.c_lock.next_in_batch().map_or_else(|| enter(comm, handle.comm_index()), Ok) {
        Ok(call) => finish(call, thread(call, handle).and_then(|thread| queue(call, thread))),
        Err(code) => code,
    }
}

/// Finds a thread of the communicator that `call` has locked.
#[inline(always)]
pub fn thread(call: Call, handle: Handle) -> Result<Thread<'static, 'static>> {
    call.launch().thread(handle.thread()).map_err(|_| stale(handle))
}

#[inline(always)]
fn stale(Handle(handle): Handle) -> Fault {
    if handle == 0 { Fault::NullArgument {} } else { Fault::NoSuchThread { handle } }
}

/// Ends a call, and returns the code of its result.
#[inline(always)]
pub fn finish(call: Call, result: Result) -> Code {
    let code = result.map_or_else(|fault| refuse(call, fault), |()| Code::Success);
    call.leave();
    code
}

#[cold]
#[inline(never)]
fn refuse(call: Call, fault: Fault) -> Code {
    *call.lock().last_fault.lock() = Some(fault);
    report(call.launch().batch.health, fault)
}

/// Returns the code of `fault`. After a bad argument nothing has been queued and the kernel may
/// go on. Any other fault also fails the communicator.
pub fn report(health: &Health, fault: Fault) -> Code {
    let code = fault.into();
    if matches!(code, Code::Internal | Code::Timeout) {
        health.fail(fault, None);
    }
    code
}

/// Starts the first call of a batch, or any call outside a batch.
#[cold]
#[inline(never)]
fn enter(comm: &'static Communicator, index: u8) -> core::result::Result<Call, Code> {
    let (settings, health) = (Settings::load(), &comm.context.health);
    if settings.batch.is_some() && settings.locked != Some(index) {
        // A kernel holds one lock at a time, so two kernels can never deadlock. If this launch
        // fails, it has failed the other communicator, which says nothing about this one.
        settings.locked.map(launch_batch);
        Settings { locked: Some(index), ..settings }.save()?;
    }
    let timeout = settings.queue_timeout.unwrap_or(attached::details(index).queue_timeout());
    let call = comm.c_lock.begin(&comm.context, timeout).map_err(|fault| report(health, fault))?;
    call.launch().batch.is_open.set(settings.batch.is_some());
    call.launch().set_queue_timeout(timeout);
    // The host counts operations in the same way, so a diagnosis names the right one.
    if !comm.c_lock.in_operation.replace(true) {
        health.started.fetch_add(1, Relaxed);
    }
    Ok(call)
}

/// Launches the tasks that this worker's batch has queued on a communicator.
pub fn launch_batch(index: u8) -> Code {
    let Some(comm) = attached::communicator(index) else { return Code::NotFound };
    match comm.c_lock.resume() {
        Some(call) => finish(call, stop_batching(call.launch())),
        None => comm.context.health.ensure_running().map_or_else(Code::from, |()| Code::Success),
    }
}

#[inline(never)]
pub fn stop_batching(launch: &Launch) -> Result {
    launch.set_mode(LaunchMode::Eager, Tag::DEFAULT)
}

/// Ends the operation, once the kernel has queued the record that the host's stream waits for.
/// We never see the kernel return, so this is where its tasks are launched and its settings are
/// cleared for the worker's next launch.
#[cold]
#[inline(never)]
pub fn end_operation(call: Call) -> Result {
    call.lock().in_operation.set(false);
    Settings::NONE.save().and(stop_batching(call.launch()))
}
