//! The discrete-event engine: virtual time, and which OS thread may run.
//!
//! From lowest to highest:
//! - `caller`: which host thread is making a call.
//! - `agenda`: the two clocks, and the actions that are scheduled on them.
//! - `workers`: the threads that take turns to run actions and kernels.
//! - `scheduler`: the [`Engine`], which blocks and wakes host threads.

mod agenda;
mod caller;
mod scheduler;
mod workers;

pub use agenda::{
    Action, Agenda, MICROSECOND, Pace, QueueKey, SECOND, Time, Timer, WaiterKey, nanos,
};
pub use caller::Caller;
pub use scheduler::Engine;
