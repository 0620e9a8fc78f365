//! The work-queue entries (WQEs) with which an A5 moves data over UB.
//!
//! A jetty is UB's queue pair. Its send ring is made of 64-byte blocks, and a WQE takes one or two.
//! [`Request::encode`] checks every field, and [`Wqe::decode`] reverses it.
//!
//! From lowest to highest: `fields` has the parts of a request, `entry` their bit layout, `request`
//! the checks, and `decode` the way back.

mod decode;
mod entry;
mod fields;
mod request;

pub use decode::{DecodeError, Decoded};
pub use entry::{Block, Request, Verb, Wqe};
pub use fields::{Eid, Flags, Peer, Place, Reduce, Sge, TOKEN_ID_BITS, TPN_BITS};
