//! Tells the embedding library which communicator a handle is, in terms that all its ranks share.

use std::hash::{DefaultHasher, Hash, Hasher};

use aicpu_host::foreign;
use aicpu_host::runtime::DeviceId;

use crate::registry::{HcclComm, communicator};

/// One rank of a communicator.
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub struct Identity {
    /// The same on every rank, and different for every other communicator that exists.
    pub name: String,
    pub device: DeviceId,
    pub rank: u32,
    pub ranks: u32,
}

/// Returns `None` if the handle is no communicator's.
pub fn identify(handle: HcclComm) -> Option<Identity> {
    let (comm, mut members) = (communicator(handle).ok()?, DefaultHasher::new());
    // Communicators may have the same name if they share no device.
    let (first, pod) = foreign::location(&comm, 0).ok()?;
    (first, pod.map(|pod| pod.device)).hash(&mut members);
    let name = format!("{:?} {:x}", comm.name, members.finish());
    let device = DeviceId(comm.device().ordinal());
    Some(Identity { name, device, rank: comm.rank(), ranks: comm.ranks() })
}
