//! Tasks that the host queues itself on host threads, with no kernel.
//!
//! `profile` reports them to the profiler, and `launch_context` batches and replays them.
//! `loader_task` describes the tasks of a loader, and `loader` issues those from several OS
//! threads.

mod launch_context;
mod loader;
mod loader_task;
mod profile;

pub use launch_context::LaunchContext;
pub use loader::TaskLoader;
pub use loader_task::{LoaderTask, host_channels, resolve};
pub use profile::{issue_local, profiler_time, report_since};
