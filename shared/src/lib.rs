//! The bytes that pass between the host, the AICPU kernel, the driver and the hardware queues.
//!
//! Programs get what they need from it through `aicpu` and `aicpu-kernel`. The modules hidden from
//! these pages are for those crates only, and may change in any release.
//!
//! ```
//! use aicpu_shared::sqe::{Generation, Task};
//!
//! let wait = Task::NotifyWait { notify_id: 7, timeout: 1836 };
//! let sqe = wait.encode(Generation::A5, 0x8000_0000)?;
//! assert_eq!(sqe.decode(Generation::A5)?.task, wait);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![no_std]

/// Fails the build if a type's size, which is part of the wire format, changes.
macro_rules! pin_sizes {
    ($($type:ty = $size:expr),* $(,)?) => {
        $(const _: () = assert!(size_of::<$type>() == $size);)*
    };
}

/// Declares `repr(C)` structs without padding, which any bytes can be read as.
macro_rules! wire_structs {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        $item
    )*};
}

#[doc(hidden)]
pub mod algorithms;
#[doc(hidden)]
pub mod arguments;
#[doc(hidden)]
pub mod completion;
#[doc(hidden)]
pub mod control;
mod data;
#[doc(hidden)]
pub mod driver;
mod element;
#[doc(hidden)]
pub mod experts;
mod fault;
#[doc(hidden)]
pub mod hcomm;
#[doc(hidden)]
pub mod hooks;
#[doc(hidden)]
pub mod hosted;
#[doc(hidden)]
pub mod launch;
#[doc(hidden)]
pub mod mc2;
#[doc(hidden)]
pub mod mc2_server;
#[doc(hidden)]
pub mod operator;
mod queueing;
pub mod sqe;
#[doc(hidden)]
pub mod status;
mod timeout;
#[doc(hidden)]
pub mod wqe;

pub use data::{Collective, DataType, LinkType, ReduceOp};
pub use element::Element;
pub use fault::Fault;
#[doc(hidden)]
pub use fault::FaultRecord;
pub use queueing::{LaunchMode, NotifyIndex, ThreadId};
pub use timeout::Timeout;
#[doc(inline)]
pub use {algorithms::Algorithm, arguments::Arguments, mc2::Pacing, operator::Protocol};
