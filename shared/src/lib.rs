//! The bytes that pass between the host, the AICPU kernel, the driver and the hardware queues.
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

pub mod arguments;
pub mod completion;
pub mod control;
mod data;
pub mod driver;
mod element;
mod fault;
pub mod hcomm;
pub mod launch;
pub mod mc2;
pub mod operator;
pub mod sqe;
pub mod status;
mod timeout;

pub use data::{Algorithm, Collective, DataType, LinkType, ReduceOp};
pub use element::Element;
pub use fault::{Fault, FaultRecord};
pub use timeout::Timeout;
