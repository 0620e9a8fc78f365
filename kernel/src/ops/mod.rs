//! The built-in operators. They know only threads, channels and slices, and a kernel may call them.

mod collective;
mod exchange;
mod group;
mod message;
mod paced;
mod probe;
mod share;
mod two_level;

pub use collective::Collectives;
#[doc(hidden)]
pub use collective::collective_entry;
pub use message::{Route, recv, send};
#[doc(hidden)]
pub use {
    group::group_entry, message::send_recv_entry, paced::mc2_all_to_all_entry,
    paced::mc2_turn_entry, probe::probe_entry,
};

use crate::{DataType, Fault, Result};

/// Reads an enum's wire number out of argument `index`.
#[inline(always)]
fn argument<T>(index: u64, code: u8, from_code: impl FnOnce(u8) -> Option<T>) -> Result<T> {
    from_code(code).ok_or(Fault::BadArgument { index, value: code.into() })
}

/// The most whole elements that fit in `bytes` and in one slice.
#[inline(always)]
fn slice_bytes(bytes: u64, data_type: DataType) -> Result<u64> {
    match data_type.round_down(bytes.min(aicpu_shared::operator::MAX_SLICE_BYTES)) {
        0 => Err(Fault::StagingTooSmall { bytes, needed: data_type.size() }),
        slice => Ok(slice),
    }
}
