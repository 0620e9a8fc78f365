//! Notify ids, which are checked once at set-up.

use aicpu_shared::control::NotifyDescriptor;

use super::check::check_width;
use super::driver;
use crate::{Fault, Generation, NotifyIndex, Result};

/// The id of a notify on its own device. It is known to fit the field in an SQE.
// On the hosted transport it is its thread's slot in the upper half, and HCCL's index in the lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct NotifyId(pub(crate) u32);

impl NotifyId {
    /// Checks a notify of this device. On A2/A3, one for `device_use` is claimed from the driver.
    pub(crate) fn open(
        notify: &NotifyDescriptor,
        on: Generation,
        device_use: bool,
    ) -> Result<Self> {
        let id = check_width(notify.id, on.notify_id_bits().into())?;
        if on == Generation::A3 && device_use {
            driver::claim_notify(notify)?;
        }
        Ok(Self(id as u32))
    }

    /// The notify that has HCCL's `index` on the hosted thread in `slot`.
    pub(crate) fn hosted(slot: usize, index: u32) -> Self {
        Self((slot as u32) << 16 | index)
    }

    /// The arguments that [`hosted`](Self::hosted) was given.
    #[inline(always)]
    pub(crate) fn slot_and_index(self) -> (usize, u32) {
        ((self.0 >> 16) as usize, self.0 & 0xFFFF)
    }
}

/// Looks up one of a thread's or a channel's notifies.
#[inline(always)]
pub fn notify_at<T: Copy>(notifies: &[T], NotifyIndex(index): NotifyIndex) -> Result<T> {
    let missing = Fault::NoSuchNotify { index: index.into(), count: notifies.len() as u64 };
    notifies.get(index as usize).copied().ok_or(missing)
}
