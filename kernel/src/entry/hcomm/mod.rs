//! `libccl_kernel`: the `Hcomm*` primitives that C kernels call.
//!
//! The scheduler calls a C kernel directly, and the kernel passes us only handles. From lowest to
//! highest:
//! - `code`: result codes.
//! - `attached`: finds the communicator of a handle.
//! - `settings`: the open batch and the timeouts of each worker.
//! - `call`: takes and releases the communicator's lock around each primitive.
//! - `modes`, `optional`, `tasks`, `unsupported`: the exported functions.
#![allow(non_snake_case, missing_docs, clippy::missing_safety_doc, reason = "the C headers say it")]

/// Defines functions that only `libccl_kernel` exports.
macro_rules! exports {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        #[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $crate::entry::hcomm::code::Code $body
    )*};
}

pub mod attached;
mod call;
pub mod code;
pub mod modes;
pub mod optional;
mod settings;
pub mod tasks;
pub mod unsupported;
