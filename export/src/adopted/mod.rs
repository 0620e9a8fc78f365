//! The communicators and streams that the program has made with the vendor's libraries.
//!
//! From lowest to highest: `symbols` finds functions in the process's other libraries, `vendor`
//! calls the few that we need, `streams` and `communicators` are the tables, `library` resolves a
//! call's handles with them, and `hooks` stands in front of the vendor's functions that end or
//! query a communicator or a group.

mod communicators;
pub mod hooks;
mod library;
mod streams;
mod symbols;
mod vendor;

pub(crate) use communicators::release;
pub use library::Library;
pub(crate) use symbols::Symbol;
