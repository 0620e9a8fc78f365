//! The result codes of the C primitives.

use crate::Fault;

/// The values of `HcclResult` that a primitive returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Code {
    Success = 0,
    Parameter = 1,
    Pointer = 2,
    Internal = 4,
    NotSupported = 5,
    NotFound = 6,
    Unavailable = 7,
    Timeout = 9,
    Suspending = 22,
}

impl From<Fault> for Code {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::NullArgument {} | Fault::NoSuchNotify { .. } => Self::Pointer,
            Fault::NoSuchThread { .. } | Fault::StaleChannel { .. } => Self::NotFound,
            Fault::UnknownEnum { .. }
            | Fault::NoSuchChannelNotify { .. }
            | Fault::BadArgument { .. }
            | Fault::OutOfBounds { .. }
            | Fault::Misaligned { .. }
            | Fault::FieldTooWide { .. }
            | Fault::HostThread { .. } => Self::Parameter,
            Fault::UnsupportedReduce { .. } | Fault::DrainNeedsNic {} => Self::NotSupported,
            Fault::NoLaunchSlot { .. } => Self::Unavailable,
            Fault::JoinTimeout { .. } | Fault::Busy { .. } => Self::Timeout,
            Fault::Suspended {} => Self::Suspending,
            _ => Self::Internal,
        }
    }
}
