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
#![no_std]

#[cfg(any(test, feature = "std"))]
extern crate std;

mod arguments;
mod arithmetic;
mod cache;
mod channel;
mod control;
mod inspect;
mod launch;
mod layout;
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

pub use aicpu_shared::sqe::{CountOp, Generation};
pub use aicpu_shared::{
    Algorithm, DataType, Element, Fault, LaunchMode, LinkType, NotifyIndex, Pacing, ReduceOp,
    ThreadId, Timeout,
};
pub use arguments::{Buffer, Mc2};
pub use cache::Cached;
pub use channel::{Channel, Lane};
pub use half::{bf16, f16};
pub use launch::{Launch, Tag, TaskInfo};
pub use mc2::Mc2Handler;
pub use primitives::{CountNotify, Primitive};
pub use slice::{Local, Remote, Slice};
pub use stall::{ExecStatus, Stall};
pub use thread::{NotifyId, Reduction, Thread};

/// What a kernel and most of its calls return.
pub type Result<T = ()> = core::result::Result<T, Fault>;

/// What the macros expand to.
#[doc(hidden)]
pub mod macro_support {
    pub use crate::arguments::{Field, Layout, Reader, stamp};
    pub use crate::control::{abort, close_threads, connect, open_thread, poll};
    pub use crate::inspect::inspect;
    #[cfg(not(feature = "catch-panics"))]
    pub use crate::raw::entry::handle_panic;
    pub use crate::raw::entry::{control, init, operate, same_name};
    #[cfg(feature = "catch-panics")]
    pub use crate::raw::{entry::operate_guarded, panic::handle as handle_panic};
    pub use crate::raw::{hcomm, log};
    pub use {aicpu_shared as shared, defmt};
}
