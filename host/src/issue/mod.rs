//! Tasks that the host queues itself, on host threads.

mod launch_context;
mod loader;
mod task;

pub use launch_context::LaunchContext;
pub(crate) use loader::resolve;
pub use loader::{LoaderTask, TaskLoader};
pub(crate) use task::{HostTask, issue_interleaved};
pub use task::{TaskInfo, TaskKind};
