//! The table of adopted communicators, by the vendor's handle.
//!
//! Ours must be dropped before the vendor's is destroyed, but the vendor's `libhcomm` tells us of
//! that only afterwards, and only on A5. So our `HcclCommDestroy` stands in front of its own. If a
//! program gets past that, the entry is leaked when we notice: in the callback, or when the handle
//! comes back without our mark because a new communicator has the same address.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use aicpu_host::Communicator;
use parking_lot::Mutex;

use super::streams;
use super::vendor::SavedContext;
use crate::ensure;
use crate::ffi::{HcclComm, Result, run_call};

/// Values of `HcclCommStatePhase`.
const BEFORE_DESTROY: i32 = 0;
const AFTER_DESTROY: i32 = 1;

/// The box makes it a [`Rank`](crate::standard::Rank).
pub type Adopted = Arc<Box<Communicator>>;

static ADOPTED: Mutex<BTreeMap<HcclComm, Adopted>> = Mutex::new(BTreeMap::new());

pub fn get(handle: HcclComm) -> Option<Adopted> {
    ADOPTED.lock().get(&handle).cloned()
}

pub fn insert(handle: HcclComm, communicator: Communicator) -> Adopted {
    let new = Arc::new(Box::new(communicator));
    ADOPTED.lock().entry(handle).or_insert_with(|| new.clone()).clone()
}

/// Drops our side of a communicator that is about to be destroyed. This waits for its work.
pub fn release(handle: HcclComm) -> Result {
    let mut all = ADOPTED.lock();
    let is_used = all.get(&handle).is_some_and(|adopted| Arc::strong_count(adopted) > 1);
    ensure!(!is_used, Again, "another thread is using the communicator");
    let Some(adopted) = all.remove(&handle) else { return Ok(()) };
    drop(all);
    let _context = SavedContext::new();
    let device = adopted.device().ordinal();
    drop(adopted);
    // The lock keeps a new communicator from using a wrapper that is being released.
    let all = ADOPTED.lock();
    if all.values().all(|other| other.device().ordinal() != device) {
        streams::release_all_of(device);
    }
    Ok(())
}

/// Leaks our side of a communicator that has been destroyed. Dropping it could use the vendor's.
pub fn forget(handle: HcclComm) {
    mem::forget(ADOPTED.lock().remove(&handle));
}

/// The callback for `HcclCommRegCommStateCallback`.
pub extern "C" fn on_state(handle: HcclComm, phase: i32, _: usize) -> u32 {
    run_call("HcclCommDestroy", || {
        match phase {
            BEFORE_DESTROY => release(handle)?,
            AFTER_DESTROY => forget(handle),
            _ => {}
        }
        Ok(())
    })
}
