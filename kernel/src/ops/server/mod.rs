//! The MC2 server, which queues what an Ascend C kernel asks for in its messages.
//!
//! Each group of a kernel has a launch of its own. From lowest to highest: `session` is what the
//! host has given that launch, `inbox` receives messages, `collective`, `batch_write` and
//! `group_sync` serve them, and `serve` is the loop.

mod batch_write;
mod collective;
mod group_sync;
mod inbox;
mod serve;
mod session;

pub use serve::mc2_server_entry;
