//! Turns a C kernel's handle into a thread of a locked communicator, and a fault into a code.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::hcomm::Handle;

use super::attached;
use super::code::Code;
use super::settings::Settings;
use crate::entry::communicator::Communicator;
use crate::entry::revocable_lock::Call;
use crate::queue::health::Health;
use crate::queue::writer::Build;
use crate::raw::thread_state::ThreadState;
use crate::{Fault, Launch, LaunchMode, Result, Tag, Thread};

/// Writes one entry, if a batch is open, the thread is known, its ring has room, and `check` returns
/// what builds the entry. In every other case it changes nothing and returns `false`. It calls no
/// function, so it saves no registers.
#[inline(always)]
pub fn push_fast<const WORDS: usize, B: Build>(
    handle: Handle,
    check: impl FnOnce(Call, &ThreadState) -> Option<B>,
) -> bool {
    let push = |call: Call| {
        let thread = call.lock().known_threads.get(handle)?;
        let build = check(call, thread)?;
        thread.ring.push_fast::<WORDS>(|| build(&thread.encoder)).then_some(())
    };
    attached::lock(handle.comm_index()).within_batch(push).is_some()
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
    let thread = call.launch().thread(handle.thread()).map_err(|_| stale(handle))?;
    call.lock().known_threads.remember(handle, thread.0.thread);
    Ok(thread)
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
