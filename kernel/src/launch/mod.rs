//! What a kernel function is given: its communicator, threads, channels and arguments.
//!
//! From lowest to highest:
//! - `record`, `doorbell`: one recorded task, and a recorded UB doorbell with its WQEs.
//! - `recording`: recording tasks, and replaying them.
//! - `cache`: which recordings are kept.
//! - `context`: what a communicator keeps for its launches.
//! - `handle`: the public `Launch`.
//! - `join`: joining the threads that a launch has used.
//! - `arguments`: the fields of a user's argument struct.

pub mod arguments;
pub mod cache;
pub mod context;
mod doorbell;
pub mod handle;
pub mod join;
mod record;
pub mod recording;
