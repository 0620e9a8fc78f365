//! Batches, timeouts, and keeping a communicator's lock.

use core::ffi::c_char;

use aicpu_shared::hcomm::timeout;
use aicpu_shared::launch::{hash, hash_more};

use super::call::{code_of, finish, launch_batch, stop_batching};
use super::session::Session;
use super::{Code, attached};
use crate::raw::context::Context;
use crate::raw::lease::Call;

/// # Safety
/// `text` is null, which counts as empty, or a C string.
unsafe fn hash_of(mut text: *const c_char) -> u64 {
    let mut so_far = hash(b"");
    // SAFETY: the caller's promise; the loop stops at the string's end.
    while let Some(&byte @ 1..) = unsafe { text.cast::<u8>().as_ref() } {
        (so_far, text) = (hash_more(so_far, byte), text.wrapping_add(1));
    }
    so_far
}

/// # Safety
/// As for [`hash_of`].
unsafe fn named(name: *const c_char) -> Option<(u8, &'static Context)> {
    // SAFETY: the caller's promise.
    let place = attached::named(unsafe { hash_of(name) }).filter(|_| !name.is_null())?;
    Some((place, attached::context(place)?))
}

fn save(session: Session) -> Code {
    session.save().map_or_else(Code::from, |()| Code::Success)
}

exports! {
    /// A batch that is open already was left by a kernel that returned early, and is not ours to launch.
    fn HcommBatchModeStart(tag: *const c_char) {
        // SAFETY: the header asks for a string.
        save(Session { batch: Some(unsafe { hash_of(tag) }), leased: None, ..Session::own() })
    }

    fn HcommBatchModeEnd(tag: *const c_char) {
        let session = Session::own();
        // SAFETY: the header asks for a string.
        if session.batch.is_some_and(|open| open != unsafe { hash_of(tag) }) {
            return Code::Parameter;
        }
        let saved = save(Session { batch: None, leased: None, ..session });
        session.leased.map_or(saved, launch_batch)
    }

    fn HcommSetNotifyWaitTimeOut(seconds: f32) {
        let Some(timeout) = timeout(seconds) else { return Code::Parameter };
        save(Session { notify_timeout: Some(timeout), ..Session::own() })
    }

    fn HcommThreadResAcquireTimeOut(seconds: f32) {
        let Some(timeout) = timeout(seconds) else { return Code::Parameter };
        save(Session { queue_timeout: Some(timeout), ..Session::own() })
    }

    fn HcommAcquireComm(name: *const c_char) {
        // SAFETY: the header asks for a string.
        let Some((place, context)) = (unsafe { named(name) }) else { return Code::Pointer };
        match Call::begin(context, attached::queue_timeout(place)) {
            Ok(call) => {
                context.lease.acquired.set(true);
                finish(call, Ok(()))
            }
            Err(fault) => code_of(context, fault),
        }
    }

    /// The host's call is what names an operation, so this only checks its arguments.
    fn HcclDfxRegOpInfoByCommId(name: *const c_char, info: *const u8) {
        // SAFETY: the header asks for a string.
        if info.is_null() || unsafe { named(name) }.is_none() { Code::Pointer } else { Code::Success }
    }

    fn HcommReleaseComm(name: *const c_char) {
        // SAFETY: the header asks for a string.
        let Some((_, context)) = (unsafe { named(name) }) else { return Code::Pointer };
        let Some(call) = Call::resume(context) else {
            return context.ensure_running().map_or_else(Code::from, |()| Code::Parameter);
        };
        if !context.lease.acquired.replace(false) {
            call.leave();
            return Code::Parameter;
        }
        finish(call, stop_batching(call.launch()))
    }
}
