//! Communication kernels for the AICPU: no `std`, no allocation, no panic.
//!
//! A kernel is a function from a [`Launch`] to a [`Result`]. It queues tasks on [`Thread`]s,
//! which are hardware queues; a wait stalls the queue and never the kernel.
//!
//! ```
//! use aicpu_kernel::{Launch, NotifyIndex, Result};
//!
//! /// Writes this rank's buffer into the next rank's inbox, once that rank is ready.
//! fn push(launch: &Launch) -> Result {
//!     let (thread, data) = (launch.main(), launch.local(0)?);
//!     let next = launch.channel((launch.rank() + 1) % launch.ranks())?;
//!     thread.wait_peer(next, NotifyIndex::ACK)?;
//!     thread.write(next, next.inbox().slice(0, data.len())?, data)?;
//!     thread.record_peer(next, NotifyIndex::DATA)
//! }
//! ```
#![no_std]

#[cfg(any(test, feature = "std"))]
extern crate std;

mod arithmetic;
mod cache;
mod channel;
mod control;
mod inspect;
mod launch;
mod mc2;
pub mod ops;
mod primitives;
#[allow(unsafe_code)]
mod raw;
mod slice;
mod stall;
#[cfg(test)]
mod tests;
mod thread;

pub use aicpu_shared::control::ThreadId;
pub use aicpu_shared::launch::Args;
pub use aicpu_shared::mc2::Pacing;
pub use aicpu_shared::sqe::{CountOp, Generation};
pub use aicpu_shared::{Algorithm, DataType, Fault, LinkType, ReduceOp, Timeout};
pub use cache::Cached;
pub use channel::Channel;
pub use launch::{Launch, Mode, Tag, TaskInfo};
pub use mc2::Mc2Handler;
pub use primitives::{CountNotify, Primitive};
pub use slice::{Local, Remote, Slice};
pub use stall::{ExecStatus, Stall};
pub use thread::{NotifyId, NotifyIndex, Reduction, Thread};

/// What a kernel and most of its calls return.
pub type Result<T = ()> = core::result::Result<T, Fault>;

/// What the macros expand to.
#[doc(hidden)]
pub mod macro_support {
    pub use crate::control::{abort, close_threads, connect, open_thread, poll};
    pub use crate::inspect::inspect;
    pub use crate::raw::entry::{control, init, operate, same_name};
    pub use crate::raw::log;
    pub use {aicpu_shared as shared, defmt};
}
