//! MC2: communication that a compute kernel paces.
//!
//! `counters` paces an operation that the host has chosen. The other files are for a kernel that
//! chooses its own, from lowest to highest: `tiling` reads its description, `context` is the memory
//! that it shares with the server, `server` launches that, and `client` posts messages from a
//! compute task.

mod client;
mod context;
mod counters;
mod server;
mod tiling;

pub use client::{Mc2Client, Mc2Handle};
pub use context::Mc2Context;
pub(super) use counters::Counters;
pub use counters::Mc2;
pub use server::Mc2Server;
