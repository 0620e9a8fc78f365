//! The numbers and handles by which calls name things.

#![allow(missing_docs, reason = "handles are named for what they hold")]

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($type:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub $type);
    )*};
}
ids! {
    /// A device as this process numbers it.
    DeviceId(u32);
    /// A device as the machine numbers it.
    PhysicalId(u32);
    /// A process as the driver numbers it.
    ProcessId(u32);
    StreamHandle(u64);
    EventHandle(u64);
    NotifyHandle(u64);
    CountNotifyHandle(u64);
    BinaryHandle(u64);
    FunctionHandle(u64);
}

impl PhysicalId {
    /// The virtual NPU's ids start here, so that a program fails if it takes one for a [`DeviceId`].
    pub const FIRST_VIRTUAL: u32 = 2000;

    /// The device's number on its server, by which rank tables and users know it.
    pub fn number(self) -> u32 {
        self.0.checked_sub(Self::FIRST_VIRTUAL).unwrap_or(self.0)
    }
}
