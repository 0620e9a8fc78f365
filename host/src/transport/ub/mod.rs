//! The transport over an A5's UB. A rank registers its staging buffers and notifies as segments, and
//! its peer's WQEs name them by their tokens.
//!
//! Lowest first: `routes` (which port reaches a peer, and the connection from it), `channel` (one
//! connected channel) and `ends` (the transport, which owns this rank's end of each).

mod channel;
mod ends;
mod routes;

pub use ends::Ub;
