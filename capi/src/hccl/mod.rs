//! HCCL's C interface, over `aicpu-host`.
//!
//! A function `NAME` of `libLIBRARY.so` is exported from here as `aicpu_LIBRARY_NAME`. The `aicpu`
//! crate's build script reads those names and makes the forwarders, so there is no list to keep,
//! and a user's own `libhccl.so` has no second `HcclAllReduce` to compete with.

#![allow(non_snake_case)]

mod collectives;
mod config;
mod creation;
mod data;
mod group;
mod handles;
mod messages;
mod result;
mod state;
mod unsupported;

pub use handles::{Comm, Handle, communicator, forget, named};
pub use result::{Code, Failure, Result, give, items, present, status, text};

/// Exports functions of `libhccl` or `libhcomm` that give an `HcclResult`. Each body gives a
/// [`Result`], and may use the caller's pointers.
///
/// ```text
/// export_hccl! { "hcomm":
///     fn HcclGetRankId(comm: Handle, rank: Option<&mut u32>) {
///         give(rank, || Ok(communicator(comm)?.rank()))
///     }
/// }
/// ```
macro_rules! export_hccl {
    ($library:literal: $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(export_name = concat!("aicpu_", $library, "_", stringify!($name)))]
        #[allow(non_snake_case, unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // SAFETY: the C caller's pointers are null, or valid for the lengths that it states.
            $crate::hccl::status(stringify!($name), || unsafe { $body })
        }
    )*};
}
pub(crate) use export_hccl;

/// Exports functions that only say that they are not supported, and give `HCCL_E_NOT_SUPPORT`.
macro_rules! unsupported_hccl {
    ($library:literal: $($name:ident)*) => {
        $crate::hccl::export_hccl! { $library: $(fn $name() {
            Err($crate::hccl::Code::NotSupport.because("aicpu does not support this function"))
        })* }
    };
}
pub(crate) use unsupported_hccl;
