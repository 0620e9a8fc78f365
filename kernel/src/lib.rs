//! Communication kernels for the AICPU: no `std`, no allocation, no panic.
//!
//! A kernel is a function from a [`Launch`] to a [`Result`]. It queues tasks on [`Thread`]s,
//! which are hardware queues; a wait stalls the queue and never the kernel.
//!
//! ```
//! use aicpu_kernel::{Buffer, Launch, NotifyIndex, Result};
//!
//! aicpu_kernel::entry! {
//!     /// Writes `data` into the inbox of `peer`, once that rank is ready.
//!     pub struct Push<'a> { pub data: Buffer<'a, f32>, pub peer: u32 } => push
//! }
//!
//! fn push(launch: &Launch, args: &Push) -> Result {
//!     let (thread, data, peer) = (launch.main(), args.data.bytes(), launch.channel(args.peer)?);
//!     thread.wait_peer(peer, NotifyIndex::ACK)?;
//!     thread.write(peer, peer.inbox().slice(0, data.len())?, data)?;
//!     thread.record_peer(peer, NotifyIndex::DATA)
//! }
//! ```
//!
//! # Source layout
//!
//! Each part uses only those before it: `defmt`, `raw` (the driver and device memory), `queue` (SQEs
//! and doorbells), `transport` (channels), `thread`, `list`, `mc2`, `launch`, `ops` (the built-in
//! operators) and `entry` (the C boundary). Only `raw` and `entry` use `unsafe`.
#![no_std]

#[cfg(any(test, feature = "std"))]
extern crate std;

#[cfg(not(any(test, feature = "std", feature = "linked")))]
pub mod defmt;
#[allow(unsafe_code)]
mod entry;
mod launch;
mod list;
mod mc2;
pub mod ops;
mod queue;
#[allow(unsafe_code)]
mod raw;
#[cfg(test)]
mod tests;
mod thread;
mod transport;

pub use aicpu_shared::sqe::{CountOp, Generation};
pub use aicpu_shared::{
    Algorithm, DataType, Element, Fault, LaunchMode, LinkType, NotifyIndex, Pacing, ReduceOp,
    ThreadId, Timeout,
};
#[cfg(any(test, feature = "std", feature = "linked"))]
pub use defmt;
pub use half::{bf16, f16};
pub use launch::arguments::{Buffer, Mc2, Window};
pub use launch::{cache::Cached, handle::Launch};
pub use mc2::Mc2Handler;
pub use queue::batch::{ExecStatus, Stall, Tag, TaskInfo};
pub use queue::dma::Reduction;
pub use raw::notify::NotifyId;
pub use raw::slice::{Local, Remote, Slice};
pub use thread::{CountNotify, Thread};
pub use transport::channel::{Channel, Lane};
pub use transport::primitive::Primitive;

/// The result of a kernel function, and of most calls in this crate.
pub type Result<T = ()> = core::result::Result<T, Fault>;

/// The items that this crate's macros refer to.
#[doc(hidden)]
pub mod macro_support {
    pub use crate::entry::control::{self, init, run_control};
    pub use crate::entry::{hcomm, inspect::inspect, operation::*};
    pub use crate::launch::arguments::{Field, Layout, Reader, stamp};
    pub use aicpu_shared as shared;
}
