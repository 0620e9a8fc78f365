//! The calls that queue communication on a stream.
//!
//! From lowest to highest: `arguments` checks data types and buffers, `message` describes one Send
//! or Recv, `group` defers calls until `HcclGroupEnd`, and `collectives` and `send_recv` export the
//! operators.

mod arguments;
mod collectives;
pub mod group;
mod message;
mod send_recv;
