//! The discrete-event engine: virtual time, and which OS thread may run.
//!
//! From lowest to highest:
//! - `agenda`: the two clocks, and the actions that are scheduled on them.
//! - `workers`: the threads that take turns to run actions and kernels.
//! - `scheduler`: the [`Engine`], which blocks and wakes host threads.

mod agenda;
mod scheduler;
mod workers;

pub use agenda::{Action, Agenda, MICROSECOND, QueueKey, SECOND, Time, Timer, WaiterKey, nanos};
pub use scheduler::Engine;
