//! Describes a channel of our own, mapped or over UB, to the kernel.

use aicpu_shared::control::{
    CHANNEL_NOTIFIES, ChannelDescriptor, MAX_CHANNEL_NOTIFIES, NotifyDescriptor, layout,
};
use parking_lot::Mutex;
use zerocopy::{FromZeros, IntoBytes};

use super::interface::{ChannelKey, Staging};
use crate::device::{Device, Region};
use crate::{LinkType, Result};

/// The parts of a descriptor that every transport has.
pub fn plain((peer, lane): ChannelKey, link: LinkType, peers: &Staging) -> ChannelDescriptor {
    ChannelDescriptor {
        stamp: ChannelDescriptor::STAMP,
        peer,
        lane: lane as u16,
        link: link as u16,
        inbox: peers.inbox.range(),
        outbox: peers.outbox.range(),
        ..FromZeros::new_zeroed()
    }
}

/// Once a channel has more notifies than it starts with: the kernel's state of them, followed by
/// their descriptors.
#[derive(Default)]
pub struct AddedNotifies(Mutex<Option<Region>>);

impl AddedNotifies {
    /// Gives `channel` all its notifies. Each pair is one of this end's and one of the peer's.
    pub fn describe(
        &self,
        device: &Device,
        pairs: &[[NotifyDescriptor; 2]],
        mut channel: ChannelDescriptor,
    ) -> Result<ChannelDescriptor> {
        const STATE_BYTES: u64 = layout::ADDED_NOTIFIES_BYTES;
        let (first, added) = pairs.split_at(CHANNEL_NOTIFIES);
        channel.local = std::array::from_fn(|index| first[index][0]);
        channel.remote = std::array::from_fn(|index| first[index][1]);
        if added.is_empty() {
            return Ok(channel);
        }
        let room = size_of::<[[NotifyDescriptor; 2]; MAX_CHANNEL_NOTIFIES]>() as u64;
        let mut memory = self.0.lock();
        let memory = match &*memory {
            Some(memory) => memory,
            None => memory.insert(Region::allocate(device, STATE_BYTES + room)?),
        };
        let descriptors = memory.chunk(STATE_BYTES, size_of_val(added) as u64);
        (channel.added, channel.added_state) = (descriptors.range(), memory.address);
        descriptors.write(added.as_bytes()).map(|()| channel)
    }
}
