//! The calls that the outside makes: the host's to the runtime, and a kernel's to the driver.
//!
//! From lowest to highest:
//! - `loader`: loads kernel libraries.
//! - `load_loop`: recognises a kernel that waits by loading a word again and again.
//! - `hooks`: serves a kernel's hooks: its spins, its own memory accesses and its labels.
//! - `driver`: calls a kernel, and serves its driver calls.
//! - `running`: a machine together with the worker threads that run it.
//! - `call`: checks the arguments of one runtime call, and finds what its handles name.
//! - `visible`: which devices a process sees.
//! - `process`: one process's view of a machine.
//! - `tasks`: checks a host's tasks, and queues them.
//! - `capture`: records them in a graph instead. `graphs` replays and destroys graphs.
//! - `notes`: queues what a program says that its operators will do.
//! - `compute`, `core`: let host code stand in for the AI cores.
//! - `clock`: the virtual clock, as a process reads it and waits on it.
//! - `ub`, `runtime`: the calls that set up UB, and the runtime's others.
//! - `remote`: those calls from other processes, over a local socket.

mod call;
mod capture;
mod clock;
mod compute;
mod core;
#[allow(unsafe_code)]
mod driver;
mod graphs;
#[allow(unsafe_code)]
mod hooks;
mod load_loop;
#[allow(unsafe_code)]
mod loader;
mod notes;
mod process;
mod remote;
mod running;
mod runtime;
mod tasks;
mod ub;
mod visible;

pub use loader::needed_libraries;
pub use process::Process;
pub use remote::{Server, connect, launched};
