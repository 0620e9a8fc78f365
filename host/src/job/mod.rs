//! How the ranks of a communicator find each other, and the state that they all share.
//!
//! With ranks in several processes, one process runs a hub. The hub admits the ranks, relays their
//! events to all in one order, and passes their questions to each other. No payload goes through
//! it.
//!
//! Lowest first:
//! - `rank_table` and `layout` describe where the ranks are.
//! - `call`, `mismatch` and `matching` pair each call with its counterparts on other ranks.
//! - `state` is what every rank knows, and the events that change it.
//! - `message`, `hub`, `lobby`, `root_info`, `join` and `session` are the rendezvous and its
//!   protocol.
//! - `ranks` puts the state and the session together as a [`Job`].
//! - `listener` is the thread that serves the other processes.

mod call;
mod hub;
mod join;
mod layout;
mod listener;
mod lobby;
mod matching;
mod message;
mod mismatch;
mod rank_table;
mod ranks;
mod root_info;
mod session;
mod state;

pub use call::{Call, MatchScope, PostedCall};
pub use join::{Join, require_size};
pub use layout::Layout;
pub use listener::{Responder, close_listener, start_listener};
pub use matching::MatchHandle;
pub use message::{LIMIT_HINT, Question};
pub use rank_table::RankTable;
pub use ranks::Job;
pub use root_info::RootInfo;
pub use session::Session;
pub use state::{Event, Offer, Receipt, State};
