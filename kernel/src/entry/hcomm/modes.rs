//! The primitives that open and close batches, set timeouts, and hold a communicator's lock.

use core::ffi::c_char;

use aicpu_shared::hcomm::timeout;
use aicpu_shared::launch::{hash, hash_more};

use super::attached;
use super::call::{finish, launch_batch, report, stop_batching};
use super::code::Code;
use super::settings::Settings;
use crate::entry::communicator::Communicator;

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
unsafe fn named(name: *const c_char) -> Option<(u8, &'static Communicator)> {
    // SAFETY: the caller's promise.
    let index = attached::named(unsafe { hash_of(name) }).filter(|_| !name.is_null())?;
    Some((index, attached::communicator(index)?))
}

fn save(settings: Settings) -> Code {
    settings.save().map_or_else(Code::from, |()| Code::Success)
}

/// Keeps the communicator that this worker has acquired from counting as abandoned. It returns no
/// code, because an earlier kernel on this worker may have acquired it and never released it.
fn show_activity(index: u8) {
    if let Some(call) = attached::communicator(index).and_then(|comm| comm.c_lock.resume()) {
        call.leave();
    }
}

exports! {
    /// If a batch is open already, an earlier kernel returned without ending it, and it is not
    /// launched.
    fn HcommBatchModeStart(tag: *const c_char) {
        // SAFETY: the header asks for a string.
        save(Settings { batch: Some(unsafe { hash_of(tag) }), locked: None, ..Settings::load() })
    }

    fn HcommBatchModeEnd(tag: *const c_char) {
        let settings = Settings::load();
        // SAFETY: the header asks for a string.
        if settings.batch.is_some_and(|open| open != unsafe { hash_of(tag) }) {
            return Code::Parameter;
        }
        let saved = save(Settings { batch: None, locked: None, ..settings });
        if let Some(index) = settings.acquired {
            show_activity(index);
        }
        settings.locked.map_or(saved, launch_batch)
    }

    fn HcommSetNotifyWaitTimeOut(seconds: f32) {
        let Some(timeout) = timeout(seconds) else { return Code::Parameter };
        save(Settings { notify_timeout: Some(timeout), ..Settings::load() })
    }

    fn HcommThreadResAcquireTimeOut(seconds: f32) {
        let Some(timeout) = timeout(seconds) else { return Code::Parameter };
        save(Settings { queue_timeout: Some(timeout), ..Settings::load() })
    }

    fn HcommAcquireComm(name: *const c_char) {
        // SAFETY: the header asks for a string.
        let Some((index, comm)) = (unsafe { named(name) }) else { return Code::Pointer };
        match comm.c_lock.begin(&comm.context, attached::details(index).queue_timeout()) {
            Ok(call) => {
                comm.c_lock.acquired.set(true);
                finish(call, Settings { acquired: Some(index), ..Settings::load() }.save())
            }
            Err(fault) => report(&comm.context.health, fault),
        }
    }

    /// An operation gets its name from the host's call, so this only checks its arguments.
    fn HcclDfxRegOpInfoByCommId(name: *const c_char, info: *const u8) {
        // SAFETY: the header asks for a string.
        if info.is_null() || unsafe { named(name) }.is_none() { Code::Pointer } else { Code::Success }
    }

    fn HcommReleaseComm(name: *const c_char) {
        // SAFETY: the header asks for a string.
        let Some((_, comm)) = (unsafe { named(name) }) else { return Code::Pointer };
        save(Settings { acquired: None, ..Settings::load() });
        let Some(call) = comm.c_lock.resume() else {
            return comm.context.health.ensure_running().map_or_else(Code::from, |()| Code::Parameter);
        };
        if !comm.c_lock.acquired.replace(false) {
            call.leave();
            return Code::Parameter;
        }
        finish(call, stop_batching(call.launch()))
    }
}
