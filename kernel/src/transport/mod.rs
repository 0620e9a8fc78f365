//! Channels, and the transports that carry them.
//!
//! From lowest to highest:
//! - `primitive`: a write, read or remote record, as a value.
//! - `interface`: the `Transport` trait, and the `Endpoint` that every channel has.
//! - `mapped`: the transport for links over which a peer's memory is mapped.
//! - `ub`: the transport for an A5's UB, which fills jetties.
//! - `hosted`: the transport for channels that HCCL has connected.
//! - `channel`: the public `Channel`, which picks its transport when it is connected.
//!
//! To add a transport, implement `Transport` in a file beside `mapped`, and give it a variant of
//! `channel::Connection`. Nothing above this folder knows which transport a channel uses.

pub mod channel;
mod hosted;
pub mod interface;
mod mapped;
pub mod primitive;
mod ub;
