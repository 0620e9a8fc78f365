//! The discrete-event engine: virtual time, and which OS thread may run.
//!
//! From lowest to highest:
//! - `caller`: which host thread is making a call.
//! - `action`: virtual time, and what can be scheduled in it.
//! - `work`, `timers`: the devices' scheduled work, and the pending timeouts.
//! - `agenda`: the two clocks that those follow.
//! - `placement`: keeps the engine on one core.
//! - `workers`: the threads that take turns to run actions and kernels.
//! - `scheduler`: the [`Engine`], which blocks and wakes host threads.

mod action;
mod agenda;
mod caller;
#[allow(unsafe_code)]
mod placement;
mod scheduler;
mod timers;
mod work;
mod workers;

pub use action::{Action, MICROSECOND, QueueKey, SECOND, Time, Turn, WaiterKey, micros, nanos};
pub use agenda::{Agenda, Pace};
pub use caller::Caller;
pub use placement::Placement;
pub use scheduler::Engine;
pub use timers::Timer;
