//! One device's resources, as owning handles over the runtime's calls. Nothing here knows of ranks.
//!
//! Lowest first: `sync` (locks that a virtual clock can see), `handle` (the open device), `buffer`,
//! `notify`, `kernel`, `stream`, and `task` (the checked tasks that the host queues on a stream).

mod buffer;
mod handle;
mod kernel;
mod notify;
mod stream;
mod sync;
mod task;

pub use buffer::{Buffer, Origin, Region};
pub use handle::Device;
pub use kernel::LoadedKernel;
pub use notify::{CountNotify, Notify};
pub use stream::{KeepAlive, RawStream, Stream, StreamInner, Watcher, poll_interval};
pub use sync::{Guard, Lock, Monitor, Participant, sleep};
pub use task::{HostTask, TaskInfo, TaskKind, issue_interleaved};
