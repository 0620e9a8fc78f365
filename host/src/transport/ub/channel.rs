//! A connected channel over UB.

use std::sync::Arc;

use aicpu_shared::control::{ChannelDescriptor, NotifyDescriptor, UbChannel};
use parking_lot::Mutex;
use zerocopy::FromZeros;

use crate::device::{Device, HostTask, Notify, Region, UbObject};
use crate::transport::descriptor::{self, AddedNotifies};
use crate::transport::interface::{Channel, ChannelKey, Staging};
use crate::{LinkType, Result, Timeout};

/// One of this end's notifies, and the peer's with the same index.
pub struct NotifyPair {
    pub local: Arc<Notify>,
    /// The address of the peer's register, its token id, and its import.
    pub address: u64,
    pub token_id: u32,
    pub _import: UbObject,
}

pub struct Connected {
    pub device: Device,
    pub rank: u32,
    pub key: ChannelKey,
    pub ub: UbChannel,
    pub peer_staging: Staging,
    /// The memory of [`UbChannel::constant`].
    pub _constant: Region,
    pub notifies: Mutex<Vec<NotifyPair>>,
    pub added: AddedNotifies,
}

impl Channel for Connected {
    fn descriptor(&self) -> Result<ChannelDescriptor> {
        let describe = |&NotifyPair { ref local, address, token_id: flag, .. }| {
            let remote =
                NotifyDescriptor { address, flag, rank: self.key.0, ..FromZeros::new_zeroed() };
            Ok([local.descriptor(&self.device, self.rank)?, remote])
        };
        let pairs = self.notifies.lock().iter().map(describe).collect::<Result<Vec<_>>>()?;
        let plain = descriptor::plain(self.key, LinkType::Ub, &self.peer_staging);
        self.added.describe(&self.device, &pairs, ChannelDescriptor { ub: self.ub, ..plain })
    }

    fn peer_staging(&self) -> &Staging {
        &self.peer_staging
    }

    fn notifies(&self) -> usize {
        self.notifies.lock().len()
    }

    fn record(&self, _: usize) -> HostTask {
        unreachable!("the lane of host streams is never over UB")
    }

    fn wait(&self, _: usize, _: Timeout) -> HostTask {
        unreachable!("the lane of host streams is never over UB")
    }
}
