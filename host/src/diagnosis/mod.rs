//! Works out why a communicator failed: the first cause, and then who waited for whom.
//!
//! The input is a [`Snapshot`] of each rank's queues and the answers of an [`Evidence`]. Nothing
//! here touches a device or a communicator, so it works on any back end and over any transport.
//!
//! Lowest first: `snapshot` (the data), `fault` (a kernel's fault in words), `graph` (who waits for
//! whom), `evidence`, `shared_streams` (cycles through several communicators), `user_kernels`
//! (wrong entry points and stray records), and `explain`.

mod evidence;
mod explain;
mod fault;
mod graph;
mod shared_streams;
mod snapshot;
mod user_kernels;

pub use evidence::{Chain, Evidence};
pub use explain::{broken_link, describe_progress, explain_failure, find_stuck_waits};
pub use fault::{
    describe_fault, describe_overrun, describe_panic, describe_poll_timeout, describe_refusal,
    expired_after,
};
pub use graph::Graph;
pub use shared_streams::follow_operation;
pub use snapshot::{
    Awaits, Coverage, Queue, Signal, Signals, Snapshot, notify_role, odd_ranks, rank_list,
    thread_name,
};
