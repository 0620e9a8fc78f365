//! The kernel's state on one rank's device, and the control launches that set it up and query it.
//!
//! Lowest first: `log` (the kernel's log), `hosting` (what a hosted rank has of HCCL's), `context`
//! (the state itself, and launch blocks), `engine`, `jetties`, `thread` (one device queue with its
//! notifies), and `thread_table`.

mod context;
mod engine;
mod hosting;
mod jetties;
mod log;
mod thread;
mod thread_table;

pub use context::{Context, Entry, Tables};
pub use engine::{Engine, StreamType};
pub use hosting::{Hccl, Hosting, native_only};
pub use thread::Owner;
pub use thread_table::ThreadTable;
