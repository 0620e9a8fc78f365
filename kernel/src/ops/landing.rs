//! Exchanges over links that can only write. Each rank writes what it offers into a slot of the
//! taker's inbox, and the taker then copies or reduces from there instead of reading.

use core::num::NonZeroU32;

use aicpu_shared::algorithms::piece_bytes;

use crate::{Channel, DataType, Launch, Local, NotifyIndex, Reduction, Result, Thread};

/// On a channel: "my inbox is free for your write".
pub const FREE: NotifyIndex = NotifyIndex(2);

/// How the inboxes are cut into slots for one exchange.
#[derive(Clone, Copy)]
pub struct Landing {
    slots: NonZeroU32,
    pub slot_bytes: u64,
}

impl Landing {
    /// The slots for groups of up to `width` consecutive ranks.
    #[cold]
    pub fn new(launch: &Launch, width: u32, data_type: DataType) -> Result<Self> {
        let slots = NonZeroU32::new(width).unwrap_or(NonZeroU32::MIN);
        let room = launch.min_staging_bytes() / core::num::NonZeroU64::from(slots);
        Ok(Self { slots, slot_bytes: piece_bytes(room, data_type)? })
    }

    fn offset(self, writer: u32) -> u64 {
        u64::from(writer % self.slots) * self.slot_bytes
    }

    /// Writes `piece`, which lies in the outbox, to the peer of `channel` once its inbox is free.
    #[cold]
    pub fn write(self, launch: &Launch, channel: Channel, piece: Local) -> Result {
        let slot = channel.inbox().slice(self.offset(launch.rank()), piece.len())?;
        launch.main().wait_peer(channel, FREE)?;
        launch.main().write(channel, slot, piece)
    }

    /// Copies or reduces into `to` what `writer` has written, from `offset` on.
    #[cold]
    #[inline(never)]
    pub fn take(
        self,
        (launch, thread): (&Launch, Thread),
        (writer, offset): (u32, u64),
        to: Local,
        reduce: Option<Reduction>,
    ) -> Result {
        let from = launch.inbox().chunk(self.offset(writer) + offset, to.len());
        reduce.map_or_else(|| thread.copy(to, from), |reduction| thread.reduce(to, from, reduction))
    }
}
