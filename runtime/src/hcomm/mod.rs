//! The calls of HCCL's `libhcomm` through which the hosted transport gets its resources.
//!
//! `abi` has the C types and functions, and `comm` makes the calls on one communicator.

#![allow(missing_docs, reason = "fields and constants are named for what they hold")]

mod abi;
mod comm;

pub use abi::{Functions, engine, protocol};
pub use comm::{ChannelRequest, HcclComm, Link};
