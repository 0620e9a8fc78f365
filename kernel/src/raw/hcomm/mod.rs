//! `libccl_kernel`: the `Hcomm*` primitives that C kernels call.
//!
//! A C kernel is entered without us and passes no context. A handle leads to its communicator
//! through [`attached`], a worker to its open batch through `session`, and the communicator's
//! lock is held on `lease`.
#![allow(non_snake_case, missing_docs, clippy::missing_safety_doc, reason = "the C headers say it")]

/// Defines functions that only `libccl_kernel` exports.
macro_rules! exports {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        #[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $crate::raw::hcomm::Code $body
    )*};
}

pub mod attached;
mod call;
pub mod modes;
mod session;
pub mod tasks;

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
            Fault::UnsupportedReduce { .. } => Self::NotSupported,
            Fault::NoLaunchSlot { .. } => Self::Unavailable,
            Fault::JoinTimeout { .. } | Fault::Busy { .. } => Self::Timeout,
            Fault::Suspended {} => Self::Suspending,
            _ => Self::Internal,
        }
    }
}

macro_rules! unsupported {
    ($($name:ident)*) => { exports! { $(fn $name() { Code::NotSupported })* } };
}

unsupported! {
    HcommAclrtNotifyRecordOnThread HcommAclrtNotifyWaitOnThread
    HcommAicpuTsTaskCacheClear HcommAicpuTsTaskCacheEnd HcommAicpuTsTaskCacheExecute
    HcommAicpuTsTaskCacheLookup HcommAicpuTsTaskCacheStart
    HcommChannelDrainOnThread HcommChannelFence HcommChannelNotifyRecord HcommChannelNotifyWait
    HcommFenceOnThread HcommReadNbi HcommReadNbiOnThread HcommWriteNbi HcommWriteNbiOnThread
    HcommWriteWithNotifyNbi HcommWriteWithNotifyNbiOnThread
}
