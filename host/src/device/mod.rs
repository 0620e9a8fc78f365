//! One device's resources, as owning handles over the runtime's calls. Nothing here knows of ranks.
//!
//! Lowest first:
//! - `sync` has locks that a virtual clock can see, and `watchdog` the thread that polls.
//! - `holders` counts what each communicator holds of a device, and `blocked` knows the streams that
//!   the program is waiting for.
//! - `handle` is the open device, and `ub`, `buffer`, `notify`, `kernel` and `raw_stream` its resources.
//! - `watcher` is how a stream reaches the ranks whose work is on it, and `backlog` runs its host code.
//! - `stream` queues work, and `capture` finds out whether that goes into a graph.
//! - `discard` gives work up, and `wait` waits for it.
//! - `task` has the checked tasks that the host queues on a stream.
//! - `compute` queues host code as a task, and `core` is what that code can do.

mod backlog;
mod blocked;
mod buffer;
mod capture;
mod compute;
mod core;
mod discard;
mod handle;
mod holders;
mod kernel;
mod notify;
mod raw_stream;
mod stream;
mod sync;
mod task;
mod ub;
mod wait;
mod watchdog;
mod watcher;

pub use blocked::Blocked;
pub use buffer::{Buffer, Origin, Region};
pub use capture::{Replayed, explain_replay, note_replayed};
pub use core::Core;
pub use handle::Device;
pub use holders::{Limited, describe_holders};
pub use kernel::LoadedKernel;
pub use notify::{CountNotify, Event, Notify};
pub use raw_stream::RawStream;
pub use stream::{Held, KeepAlive, Stream, StreamInner};
pub use sync::{Guard, Lock, Monitor, sleep};
pub use task::{HostTask, TaskInfo, TaskKind, issue_interleaved};
pub use ub::{Jetty, Port, Segment, SegmentOffer, UbObject};
pub use watchdog::{Participant, Watchdog, Watched, Watchlist, poll_interval};
pub use watcher::{StreamOwner, Watcher};
