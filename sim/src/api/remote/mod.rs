//! One virtual NPU for several processes.
//!
//! From lowest to highest:
//! - `connection`: the framing of messages, and a client's connections.
//! - `calls`: the request and the answer of each runtime call.
//! - `client`, `server`: connecting to a machine, and serving one.

mod calls;
mod client;
mod connection;
mod server;

pub use client::{connect, launched};
pub use server::Server;
