//! HCCL's standard operators, on whichever communicators a library has.
//!
//! From lowest to highest: `handles` is what the library provides, `operators` is the macro that
//! defines them, `arguments` checks data types and buffers, `message` describes one Send or Recv,
//! `group` defers calls until `HcclGroupEnd`, and `collectives` and `send_recv` are the operators.
//! `extensions` has the ones that only we offer.

pub(crate) mod arguments;
pub mod collectives;
pub mod extensions;
pub mod group;
mod handles;
mod message;
mod operators;
pub mod send_recv;

pub use handles::{CallKind, Handles, Rank};
