//! Communicators: their ranks, the launch of an operation, and what happens when one fails.
//!
//! Lowest first:
//! - `world` is what a communicator's ranks in one process share.
//! - `diagnose` decides when to diagnose a failure or a hang.
//! - `history`, `graphs` and `rank` are one rank's state, and how it fails and suspends. `resume`
//!   undoes that.
//! - `inspect` reads a rank's queues for a diagnosis, and `hosted_failure` does what it can
//!   without them. `polling` answers the rank's streams.
//! - `capture` watches over the operations that are in graphs.
//! - `launch` queues one operation, and `threads` manages device threads.
//! - `communicator` is the public handle, `create` makes one, and `run` gives each an OS thread.

mod capture;
mod communicator;
mod create;
mod diagnose;
mod graphs;
mod history;
mod hosted_failure;
mod inspect;
mod launch;
mod polling;
mod rank;
mod resume;
mod run;
mod threads;
mod world;

pub use communicator::Communicator;
pub use launch::Operation;
pub use rank::Rank;
pub use run::run_ranks;
pub use threads::Threads;
pub use world::World;
