//! The layouts that Ascend C's `Hccl` client shares with the MC2 server.
//!
//! `tiling` describes an operator, `context` describes a communicator, and `message` is what the
//! client posts in the `area`. `problem` says what can be wrong with a message.

pub mod area;
pub mod context;
pub mod message;
pub mod problem;
pub mod tiling;
