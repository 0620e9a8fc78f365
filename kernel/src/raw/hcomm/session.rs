//! What a C kernel has set with calls that name no communicator.

use core::cell::Cell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::raw::platform::thread_pointer;
use crate::raw::slot::SLOT_COUNT;
use crate::{Fault, Result, Timeout};

/// A worker has a slot only while this is not [`Session::NONE`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Session {
    /// The hash of the open batch's tag.
    pub batch: Option<u64>,
    /// The place of the communicator on which the batch has tasks.
    pub leased: Option<u8>,
    pub notify_timeout: Option<Timeout>,
    pub queue_timeout: Option<Timeout>,
}

struct Slot {
    worker: AtomicUsize,
    session: Cell<Session>,
}

// SAFETY: only the worker that a slot names touches its cell.
unsafe impl Sync for Slot {}

static SLOTS: [Slot; SLOT_COUNT] =
    [const { Slot { worker: AtomicUsize::new(0), session: Cell::new(Session::NONE) } }; _];

fn own_slot() -> Option<&'static Slot> {
    let worker = thread_pointer();
    SLOTS.iter().find(|slot| slot.worker.load(Relaxed) == worker)
}

impl Session {
    pub const NONE: Self =
        Self { batch: None, leased: None, notify_timeout: None, queue_timeout: None };

    /// This worker's.
    pub fn own() -> Self {
        own_slot().map_or(Self::NONE, |slot| slot.session.get())
    }

    /// Makes it this worker's.
    pub fn save(self) -> Result {
        if self == Self::NONE {
            own_slot().inspect(|slot| slot.worker.store(0, Release));
            return Ok(());
        }
        let claim = |slot: &&Slot| {
            slot.worker.compare_exchange(0, thread_pointer(), Acquire, Relaxed).is_ok()
        };
        let slot = own_slot().or_else(|| SLOTS.iter().find(claim));
        slot.ok_or(Fault::NoLaunchSlot { slots: SLOT_COUNT as u64 })?.session.set(self);
        Ok(())
    }
}
