//! What a C kernel has set through calls that name no communicator. It is kept for each worker.

use core::cell::Cell;

use crate::raw::slot::Slot;
use crate::raw::worker::{NO_SLOT, SLOT_COUNT};
use crate::{Result, Timeout};

/// A worker has a slot only while its settings are not [`Settings::NONE`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// The hash of the open batch's tag.
    pub batch: Option<u64>,
    /// The index of the communicator that the batch has tasks on, and so holds the lock of.
    pub locked: Option<u8>,
    /// The index of the communicator that `HcommAcquireComm` has locked.
    pub acquired: Option<u8>,
    pub notify_timeout: Option<Timeout>,
    pub queue_timeout: Option<Timeout>,
}

struct Saved(Cell<Settings>);

// SAFETY: only the worker that owns a slot touches its cell.
unsafe impl Sync for Saved {}

static SLOTS: [Slot<Saved>; SLOT_COUNT] =
    [const { Slot::new(Saved(Cell::new(Settings::NONE))) }; _];

impl Settings {
    pub const NONE: Self = Self {
        batch: None,
        locked: None,
        acquired: None,
        notify_timeout: None,
        queue_timeout: None,
    };

    /// The settings of the calling worker.
    pub fn load() -> Self {
        Slot::own(&SLOTS).map_or(Self::NONE, |slot| slot.value.0.get())
    }

    /// Makes these the settings of the calling worker.
    pub fn save(self) -> Result {
        if self == Self::NONE {
            Slot::own(&SLOTS).map(Slot::release);
        } else {
            Slot::own(&SLOTS).or_else(|| Slot::claim(&SLOTS)).ok_or(NO_SLOT)?.value.0.set(self);
        }
        Ok(())
    }
}
