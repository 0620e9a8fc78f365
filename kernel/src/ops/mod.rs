//! The built-in operators. They know only threads, channels and slices, and a kernel may call them.

mod collective;
mod compact;
mod crew;
mod detour;
mod experts;
mod group;
mod handshakes;
mod message;
mod mover;
mod paced;
mod probe;
mod server;
mod steps;

pub use collective::Collectives;
#[doc(hidden)]
pub use collective::collective_entry;
pub use message::{Route, recv, send};
#[doc(hidden)]
pub use {
    experts::experts_entry, group::group_entry, message::send_recv_entry,
    paced::mc2_all_to_all_entry, paced::mc2_turn_entry, probe::probe_entry,
    server::mc2_server_entry,
};

use crate::{Fault, Result};

/// Reads an enum's wire number out of argument `index`.
#[inline(always)]
fn argument<T>(index: u64, code: u8, from_code: impl FnOnce(u8) -> Option<T>) -> Result<T> {
    from_code(code).ok_or(Fault::BadArgument { index, value: code.into() })
}
