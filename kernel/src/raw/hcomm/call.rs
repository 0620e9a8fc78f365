//! From a handle to a thread of a locked communicator, and from a fault back to a code.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::hcomm::Handle;
use aicpu_shared::sqe::Sqe;

use super::session::Session;
use super::{Code, attached};
use crate::raw::context::Context;
use crate::raw::lease::Call;
use crate::raw::twin::Twin;
use crate::{Fault, Launch, LaunchMode, Result, Tag, Thread};

/// Writes the entry that `build` gives, in the middle of a batch with room at hand. In every other
/// case it changes nothing and leaves the task to `otherwise`. It makes no call before that, which
/// spares the usual case the saving of registers.
#[inline(always)]
pub fn quickly<const WORDS: usize>(
    handle: Handle,
    build: impl FnOnce(Call, &Twin) -> Option<Sqe>,
    otherwise: impl FnOnce() -> Code,
) -> Code {
    #[cold]
    #[inline(never)]
    fn apart(otherwise: impl FnOnce() -> Code) -> Code {
        otherwise()
    }
    if let Some(call) = attached::context(handle.place()).and_then(Call::next_in_batch) {
        if let Ok(twin) = call.context().twin(handle.thread())
            && !twin.needs_attention.get()
            && let Some(entry) = build(call, twin)
            && twin.ring.push::<WORDS>(|| false, || entry)
        {
            call.leave_in_batch();
            return Code::Success;
        }
        call.leave_in_batch();
    }
    apart(otherwise)
}

/// Runs `queue` on the thread that `handle` names.
#[inline(always)]
pub fn on_thread(
    handle: Handle,
    queue: impl FnOnce(Call, Thread<'static, 'static>) -> Result,
) -> Code {
    let Some(context) = attached::context(handle.place()) else { return stale(handle).into() };
    let call = match Call::next_in_batch(context).map_or_else(|| enter(context, handle.place()), Ok)
    {
        Ok(call) => call,
        Err(code) => return code,
    };
    finish(call, thread(call, handle).and_then(|thread| queue(call, thread)))
}

/// A thread of the communicator that `call` has.
#[inline(always)]
pub fn thread(call: Call, handle: Handle) -> Result<Thread<'static, 'static>> {
    let twin = call.context().twin(handle.thread()).map_err(|_| stale(handle))?;
    Ok(Thread::new(call.launch(), twin))
}

#[inline(always)]
fn stale(Handle(handle): Handle) -> Fault {
    if handle == 0 { Fault::NullArgument {} } else { Fault::NoSuchThread { handle } }
}

#[inline(always)]
pub fn finish(call: Call, result: Result) -> Code {
    match result {
        Ok(()) => {
            call.leave();
            Code::Success
        }
        Err(fault) => refuse(call, fault),
    }
}

/// A bad argument has queued nothing, and the kernel may go on.
#[cold]
#[inline(never)]
fn refuse(call: Call, fault: Fault) -> Code {
    call.context().lease.refusal.set(Some(fault));
    let code = code_of(call.context(), fault);
    call.leave();
    code
}

/// Any fault that is not the caller's fails the communicator.
pub fn code_of(context: &Context, fault: Fault) -> Code {
    let code = fault.into();
    if matches!(code, Code::Internal | Code::Timeout) {
        context.fail(fault, None);
    }
    code
}

/// The first call of a batch, or any call outside one.
#[cold]
#[inline(never)]
fn enter(context: &'static Context, place: u8) -> core::result::Result<Call, Code> {
    let session = Session::own();
    if session.batch.is_some() && session.leased != Some(place) {
        // With one lock at a time, two kernels can never wait for each other's. A failure there
        // has failed that communicator, and says nothing about this one.
        session.leased.map(launch_batch);
        Session { leased: Some(place), ..session }.save()?;
    }
    let timeout = session.queue_timeout.unwrap_or(attached::queue_timeout(place));
    let call = Call::begin(context, timeout).map_err(|fault| code_of(context, fault))?;
    call.launch().batching.set(session.batch.is_some());
    call.launch().set_queue_timeout(timeout);
    // The host counts in the same way, so a diagnosis names the right operation.
    if !context.lease.in_operation.replace(true) {
        context.started.fetch_add(1, Relaxed);
    }
    Ok(call)
}

/// Launches what this worker's batch has gathered on a communicator.
pub fn launch_batch(place: u8) -> Code {
    let Some(context) = attached::context(place) else { return Code::NotFound };
    match Call::resume(context) {
        Some(call) => finish(call, stop_batching(call.launch())),
        None => context.ensure_running().map_or_else(Code::from, |()| Code::Success),
    }
}

#[inline(never)]
pub fn stop_batching(launch: &Launch) -> Result {
    launch.set_mode(LaunchMode::Eager, Tag::DEFAULT)
}

/// The kernel has queued the record that the host waits for, which is as near to its return as we
/// ever see. So its tasks leave, and nothing that it has set reaches the worker's next launch.
#[cold]
#[inline(never)]
pub fn hand_back(call: Call) -> Result {
    call.context().lease.in_operation.set(false);
    Session::NONE.save().and(stop_batching(call.launch()))
}
